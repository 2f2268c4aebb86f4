// A square root that is correctly rounded, as on the CPU. WGSL's own may be off by several ulp, and
// the root of 49 must not be floored to 6.

fn rough_root(x: f32) -> f32 {
    return sqrt(x);
}

// The GPU's own root of the significand is a guess, which its exact remainder corrects.
fn sqrt_f32(x: f32) -> f32 {
    let exponent = bitcast<u32>(x) >> 23u;
    // Zeros, subnormals, infinities, NaN and negative numbers.
    if exponent == 0u || exponent >= 255u {
        return select(rough_root(x), from_bits(NAN), x < 0.0);
    }
    // It is doubled if that leaves an even power of two.
    let significand = ((magnitude(x) & 0x7fffffu) | 0x800000u) << (~exponent & 1u);
    var whole = i32(rough_root(f32(significand) * 0x1p23f));
    // Both terms wrap, and their difference is a few times the root at most.
    var rest = bitcast<i32>((significand << 23u) - u32(whole) * u32(whole));
    let step = i32(round(f32(rest) / f32(2 * whole)));
    rest -= step * (2 * whole + step);
    whole += step;
    // The square of `whole` ± 1/2 is that of `whole`, ± `whole`, + 1/4.
    whole += i32(rest > whole) - i32(rest <= -whole);
    return from_bits((((exponent + 125u) >> 1u) << 23u) + u32(whole));
}
