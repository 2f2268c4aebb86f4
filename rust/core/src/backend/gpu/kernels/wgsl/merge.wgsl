// One round of a stable merge sort: sorted runs of `p.run` positions, from `order`, become runs of
// twice that length. Each position finds its place by a binary search of the other run. Only
// `p.kept` places are written, from `p.first` on.

fn each(i: u32) {
    let line = i / p.len;
    let at = i % p.len;
    let position = order(line, at);
    let own = key(line, position);
    let is_second = (at & p.run) != 0u;
    let other = min((at & ~(p.run - 1u)) ^ p.run, p.len);
    var low = other;
    var high = min(other + p.run, p.len);
    while low < high {
        let middle = low + (high - low) / 2u;
        let found = key(line, order(line, middle));
        if found < own || (found == own && is_second) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    let place = (at & ~p.run) + low - other;
    if place >= p.first && place - p.first < p.kept {
        set_merged(line, place - p.first, position);
    }
}
