// Calls `each(i)` for every `i` below `p.count`.

fn run(group: u32, lane: u32) {
    let i = group * 256u + lane;
    if i < p.count {
        each(i);
    }
}
