// Max pooling as a choice among the taps of each output element, where the channel changes fastest.

fn term(row: u32, i: u32) -> Total {
    let place = pixel(row / p.channels, p.output_y, p.output_x);
    let read = source(place.yz, tap(i, 1u).yz);
    if !is_inside(read) {
        return start();
    }
    let x = image(place.x, row % p.channels, read.x, read.y);
    let at = read.x * p.input_x + read.y;
    // Of several NaN the last is chosen, as in PyTorch.
    return candidate(rising_f32(x), select(at, ~at, is_nan(x)), bitcast<u32>(x));
}
