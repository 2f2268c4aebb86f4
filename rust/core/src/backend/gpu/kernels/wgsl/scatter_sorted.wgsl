// `order` sorts the indices of each line stably, so those of one place make a run, in their own order.
// The thread at the head of a run takes all of it.

fn place_at(outer: u32, rank: u32, inner: u32) -> u32 {
    return clamped(index(outer, u32(order(outer, rank, inner)), inner));
}

fn each(i: u32) {
    let inner = i % p.inner;
    let head = p.first + i / p.inner % (p.end - p.first);
    let outer = i / p.inner / (p.end - p.first);
    let place = place_at(outer, head, inner);
    if head > p.first && place_at(outer, head - 1u, inner) == place {
        return;
    }
    var total = result(outer, place, inner);
    for (var rank = head; rank < p.end && place_at(outer, rank, inner) == place; rank++) {
        total = merge(total, values(outer, u32(order(outer, rank, inner)), inner));
    }
    set_result(outer, place, inner, total);
    report();
}
