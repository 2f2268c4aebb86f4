// One round of a scan that doubles its reach. Each position holds its result so far, from the
// `p.reach` terms up to it, and the product of the links that lead to it from the one before those.

fn each(i: u32) {
    let line = i / p.len;
    let at = i % p.len;
    let is_reversed = p.reverse == 1u;
    if select(at, p.len - 1u - at, is_reversed) < p.reach {
        keep(line, at);
    } else {
        join(line, at, select(at - p.reach, at + p.reach, is_reversed));
    }
    report();
}
