// Folds `term(row, i)` over `i` with `combine`, from `start()`, and hands the total of each chunk
// of a row to `conclude`. `p.lanes` threads share a chunk, and add up their parts as a tree. They
// are `p.lane_step` apart, and rows `p.row_step`, so that neighbours read neighbouring memory.

var<workgroup> parts: array<Total, 256>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread_index: u32) {
    count_dispatch(id, thread_index);
    let group = min(group_index(id), p.groups);
    let height = 256u / p.lanes;
    let lane = thread_index / p.lane_step % p.lanes;
    let row = group / p.chunks * height + thread_index / p.row_step % height;
    let chunk = group % p.chunks;
    var total = start();
    if row < p.rows {
        let end = min(p.len, (chunk + 1u) * p.chunk_len);
        for (var i = chunk * p.chunk_len + lane; i < end; i += p.lanes) {
            total = combine(total, term(row, i));
        }
    }
    for (var gap = p.lanes / 2u; gap > 0u; gap /= 2u) {
        if lane >= gap && lane < 2u * gap {
            parts[thread_index] = total;
        }
        workgroupBarrier();
        if lane < gap {
            total = combine(total, parts[thread_index + gap * p.lane_step]);
        }
    }
    if lane == 0u && row < p.rows {
        conclude(row, chunk, total);
    }
}
