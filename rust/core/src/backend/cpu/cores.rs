//! How many cores there are to compute on. The second hardware thread of a core shares its multiply-add
//! units, and a spinning worker on it only slows the first.

use std::sync::OnceLock;

use super::tasks::MAX_TASKS;

/// The physical cores that affinity and cgroup limits allow. No kernel has tasks for over [`MAX_TASKS`].
pub(super) fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    let allowed = || std::thread::available_parallelism().map_or(1, usize::from);
    *CORES.get_or_init(|| physical().unwrap_or(usize::MAX).min(allowed()).clamp(1, MAX_TASKS))
}

/// The cores that this process's hardware threads lie on.
#[cfg(target_os = "linux")]
fn physical() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let siblings = |cpu| format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    distinct_cores(allowed, |cpu| std::fs::read_to_string(siblings(cpu)).ok())
}

/// Counts the sets of siblings among a list of hardware threads, such as `0-3,8`.
#[cfg(any(target_os = "linux", test))]
fn distinct_cores(list: &str, siblings: impl Fn(usize) -> Option<String>) -> Option<usize> {
    let mut cores = rustc_hash::FxHashSet::default();
    for run in list.trim().split(',') {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        for cpu in first.parse().ok()?..=last.parse().ok()? {
            cores.insert(siblings(cpu)?);
        }
    }
    Some(cores.len())
}

/// The performance cores. A step would wait for the tasks of the others.
#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
fn physical() -> Option<usize> {
    let (mut count, mut bytes) = (0u32, size_of::<u32>());
    let (name, null) = (c"hw.perflevel0.physicalcpu".as_ptr(), std::ptr::null_mut());
    // SAFETY: it writes at most `bytes` bytes to `count`.
    let status =
        unsafe { libc::sysctlbyname(name, (&raw mut count).cast(), &raw mut bytes, null, 0) };
    (status == 0).then_some(count as usize)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn physical() -> Option<usize> {
    None
}

#[test]
fn hardware_threads_of_one_core_count_once() {
    let siblings = |cpu: usize| (cpu < 16).then(|| format!("{},{}", cpu % 8, cpu % 8 + 8));
    let counts =
        ["\t0-15\n", "0-3", "0,8", "2-3,10,12", "16"].map(|list| distinct_cores(list, siblings));
    assert_eq!(counts, [Some(8), Some(4), Some(1), Some(3), None]);
}

/// The size of a core's L2 cache, within the range on which the kernels were tuned. No sum's order may follow it.
pub(super) fn l2_bytes() -> usize {
    static BYTES: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        #[allow(unsafe_code, unused_unsafe, reason = "newer compilers call it safe")]
        // SAFETY: every x86-64 has the instruction, and this leaf.
        let kibibytes = unsafe { std::arch::x86_64::__cpuid(0x8000_0006) }.ecx as usize >> 16;
        #[cfg(not(target_arch = "x86_64"))]
        let kibibytes: usize = 1024;
        kibibytes.clamp(512, 1024) << 10
    });
    *BYTES
}
