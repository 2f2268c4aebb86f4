// A binary search, which settles the bits of a place from the highest down.

fn each(i: u32) {
    let line = i / p.sought;
    let value = values(line, i % p.sought);
    var place = 0u;
    for (var bit = p.highest_bit; bit > 0u; bit >>= 1u) {
        let further = min(place + bit, p.len);
        place = select(further, place, stops(rows(line, further - 1u), value));
    }
    set_places(line, i % p.sought, i32(place));
}
