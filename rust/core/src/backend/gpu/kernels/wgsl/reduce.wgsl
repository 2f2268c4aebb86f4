// Folds `term(row, i)` over `i` with `combine`, from `start()`, and hands the total of each chunk
// of a row to `conclude`. `p.lanes` threads share a chunk, and add up their parts as a tree. They
// are `p.lane_step` apart, and rows `p.row_step`, so that neighbours read neighbouring memory.
//
// Threads that lie in one SUBGROUP pass their parts in registers, in the same order. If SPREADS, a row
// is one chunk, whose threads then call `spread(row, i, total)` on its elements.

fn run(group: u32, thread_index: u32) {
    let height = 256u / p.lanes;
    let lane = thread_index / p.lane_step % p.lanes;
    let row = group / p.chunks * height + thread_index / p.row_step % height;
    let chunk = group % p.chunks;
    let end = select(0u, min(p.len, (chunk + 1u) * p.chunk_len), row < p.rows);
    var total = start();
    for (var i = chunk * p.chunk_len + lane; i < end; i += max(p.lanes, 1u)) {
        total = combine(total, term(row, i));
    }
    var gap = p.lanes / 2u;
    for (; gap * p.lane_step >= SUBGROUP; gap /= 2u) {
        if lane >= gap && lane < 2u * gap {
            publish(thread_index, total);
        }
        workgroupBarrier();
        if lane < gap {
            total = combine(total, published(thread_index + gap * p.lane_step));
        }
    }
    for (; SUBGROUP > 1u && gap > 0u; gap /= 2u) {
        let other = shuffled(total, gap * p.lane_step);
        if lane < gap {
            total = combine(total, other);
        }
    }
    if lane == 0u && row < p.rows {
        conclude(row, chunk, total);
    }
    if SPREADS {
        if lane == 0u {
            publish(thread_index, total);
        }
        workgroupBarrier();
        total = published(thread_index - lane * p.lane_step);
        for (var i = lane; i < end; i += max(p.lanes, 1u)) {
            spread(row, i, total);
        }
    }
}
