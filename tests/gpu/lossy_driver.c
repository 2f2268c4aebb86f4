/* A Vulkan driver that hands everything to lavapipe, and can leave commands out of a command buffer
   without telling anyone. The test sets the variables. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

typedef void *Lookup(void *owner, const char *name);
typedef void Dispatch(void *commands, uint32_t x, uint32_t y, uint32_t z);
typedef void Copy(void *commands, uint64_t from, uint64_t to, uint32_t count, const void *regions);

/* So many dispatches run, the next so many do not, and later ones run again. */
int dispatches_to_keep, dispatches_to_drop;
/* While it is set, no copy runs: neither uploads nor downloads. */
int drops_copies;

static Lookup *lookup_for_device;
static Dispatch *dispatch;
static Copy *copy;

static void *lavapipe(const char *name) {
    static void *library;
    if (!library) library = dlopen("libvulkan_lvp.so", RTLD_NOW);
    return library ? dlsym(library, name) : NULL;
}

static void lossy_dispatch(void *commands, uint32_t x, uint32_t y, uint32_t z) {
    if (dispatches_to_keep > 0) {
        dispatches_to_keep--;
    } else if (dispatches_to_drop > 0) {
        dispatches_to_drop--;
        return;
    }
    dispatch(commands, x, y, z);
}

static void lossy_copy(void *commands, uint64_t from, uint64_t to, uint32_t count, const void *regions) {
    if (!drops_copies) copy(commands, from, to, count, regions);
}

static void *lossy_lookup(void *device, const char *name) {
    void *found = lookup_for_device(device, name);
    if (strcmp(name, "vkCmdDispatch") == 0) return dispatch = found, lossy_dispatch;
    if (strcmp(name, "vkCmdCopyBuffer") == 0) return copy = found, lossy_copy;
    return found;
}

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
    Lookup *lookup = lavapipe(__func__);
    void *found = lookup ? lookup(instance, name) : NULL;
    if (found && strcmp(name, "vkGetDeviceProcAddr") == 0) return lookup_for_device = found, lossy_lookup;
    return found;
}

void *vk_icdGetPhysicalDeviceProcAddr(void *instance, const char *name) {
    Lookup *lookup = lavapipe(__func__);
    return lookup ? lookup(instance, name) : NULL;
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    int (*negotiate)(uint32_t *) = lavapipe(__func__);
    return negotiate ? negotiate(version) : -1;
}
