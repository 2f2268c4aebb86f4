// Powers of ratios of sizes, for norms.

// Division is exact only for divisors up to 2^126.
fn quotient(x: f32, y: f32) -> f32 {
    let scale = select(1.0, 0.25, abs(y) > 1e37);
    return opaque(x * scale) / opaque(y * scale);
}

// `(x / y) ^ exponent`, for finite sizes above 0. A small exponent undoes an underflow of the ratio.
fn ratio_power(x: f32, y: f32, exponent: f32) -> f32 {
    let ratio = quotient(x, y);
    if ratio < 1e-30 || ratio > 1e30 {
        return exp_f32(exponent * (log_f32(x) - log_f32(y)));
    }
    return pow_f32(ratio, exponent);
}

fn is_ordinary(size: f32) -> bool {
    return magnitude(size) != 0u && is_finite(size);
}
