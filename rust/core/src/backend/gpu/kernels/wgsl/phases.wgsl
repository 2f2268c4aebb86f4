// The pixels of an input whose places leave the same remainders by the stride are a phase. The taps that
// read it lie a period apart. With a stride of 2, a padding of 1 and 3 taps, tap 1 reads the even places,
// and taps 0 and 2 the odd ones.

fn stride() -> vec2<u32> {
    return vec2(p.stride_y, p.stride_x);
}

fn period() -> vec2<u32> {
    return vec2(p.period_y, p.period_x);
}

// The remainders of a product's phase.
fn phase(matrix: u32) -> vec2<u32> {
    return pixel(matrix / p.channels, p.phases_y, p.phases_x).yz;
}

// The first tap that reads a phase, or the count of taps if none does.
fn first_taps(own: vec2<u32>) -> vec2<u32> {
    let taps = vec2(p.taps_y, p.taps_x);
    let divisor = stride() / period();
    let wanted = (own + vec2(p.padding_y, p.padding_x)) % stride();
    let first = wanted / divisor * vec2(p.inverse_y, p.inverse_x) % period();
    return select(taps, min(first, taps), wanted % divisor == vec2(0u));
}
