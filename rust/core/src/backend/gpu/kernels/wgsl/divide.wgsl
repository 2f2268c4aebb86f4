// Division that is correctly rounded, as on the CPU. WGSL's own may be off by 2.5 ulp, which a floor
// or a cast turns into a whole unit: 41 / 41 must be 1.

fn rough_quotient(a: f32, b: f32) -> f32 {
    return a / b;
}

// The GPU's own quotient of the significands is a guess, which their exact remainder corrects.
fn div_f32(a: f32, b: f32) -> f32 {
    let exponents = vec2(magnitude(a), magnitude(b)) >> vec2(23u);
    let divisor = i32((magnitude(b) & 0x7fffffu) | 0x800000u);
    var dividend = i32((magnitude(a) & 0x7fffffu) | 0x800000u);
    let is_below_one = dividend < divisor;
    dividend <<= u32(is_below_one);
    let exponent = i32(exponents.x) - i32(exponents.y) + 127 - i32(is_below_one);
    // Zeros, subnormals, infinities and NaN.
    if any(exponents == vec2(0u)) || any(exponents == vec2(255u)) || exponent < 1 {
        return rough_quotient(a, b);
    }
    var whole = i32(rough_quotient(f32(dividend), f32(divisor)) * 0x1p23f);
    // Both terms wrap, and their difference is a few divisors at most.
    var rest = bitcast<i32>((u32(dividend) << 23u) - u32(whole) * u32(divisor));
    let step = i32(round(rough_quotient(f32(rest), f32(divisor))));
    rest -= step * divisor;
    // A quotient of two floats never lies halfway between two others.
    whole += step + i32(2 * rest > divisor) - i32(2 * rest < -divisor);
    let size = min((u32(exponent - 1) << 23u) + u32(whole), INFINITY);
    return from_bits(size | ((bitcast<u32>(a) ^ bitcast<u32>(b)) & SIGN));
}
