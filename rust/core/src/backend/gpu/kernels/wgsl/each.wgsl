// Calls `each(i)` for every `i` below `p.count`.

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    count_dispatch(id, lane);
    let i = group_index(id) * 256u + lane;
    if i < p.count {
        each(i);
    }
}
