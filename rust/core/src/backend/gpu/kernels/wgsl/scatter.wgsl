// Each thread owns the places of one line that lie in one bucket, and goes through the line's
// indices in order. That takes no atomics, and sums in the order that the CPU does.

fn each(i: u32) {
    let inner = i % p.inner;
    let outer = i / p.inner % p.outer;
    let bucket = i / p.inner / p.outer;
    for (var j = p.first; j < p.end; j++) {
        let place = u32(clamp(index(outer, j, inner), 0, i32(p.last)));
        if place % p.buckets == bucket {
            set_result(outer, place, inner, merge(result(outer, place, inner), values(outer, j, inner)));
        }
    }
    report();
}
