// Max pooling as a choice among the taps of each output element, where the channel changes fastest.

fn term(row: u32, i: u32) -> Total {
    let place = pixel(row / p.channels, p.output_y, p.output_x);
    let read = source(place.yz, tap(i, 1u).yz);
    if !is_inside(read) {
        return start();
    }
    let x = image(place.x, row % p.channels, read.x, read.y);
    return candidate(rising_f32(x), read.x * p.input_x + read.y, bitcast<u32>(x));
}
