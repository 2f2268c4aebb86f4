// The terms of a product's sums are counted by three digits, the fastest first, such as the channel
// and the tap of a filter. A loop carries from digit to digit, and so never divides.

fn digits(index: u32, extents: vec3<u32>) -> vec3<u32> {
    return vec3(index % extents.x, index / extents.x % extents.y, index / extents.x / extents.y);
}

fn advanced(at: vec3<u32>, by: vec3<u32>, extents: vec3<u32>) -> vec3<u32> {
    var next = at + by;
    if next.x >= extents.x {
        next = vec3(next.x - extents.x, next.y + 1u, next.z);
    }
    if next.y >= extents.y {
        next = vec3(next.x, next.y - extents.y, next.z + 1u);
    }
    return next;
}
