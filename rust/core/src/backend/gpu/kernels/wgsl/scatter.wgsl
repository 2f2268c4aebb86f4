// A thread takes one line, and goes through its indices in order. That takes no atomics, and sums in the
// order that the CPU does.

fn each(i: u32) {
    let inner = i % p.inner;
    let outer = i / p.inner;
    for (var j = p.first; j < p.end; j++) {
        let place = clamped(index(outer, j, inner));
        set_result(outer, place, inner, merge(result(outer, place, inner), values(outer, j, inner)));
    }
    report();
}
