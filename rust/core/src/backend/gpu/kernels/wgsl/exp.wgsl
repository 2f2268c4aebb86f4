// The exponential, the logarithm and what is built on them, with the series of the CPU's kernels.
// The built-in ones may be off by 2^-21 near 1, and do as they like with NaN and infinity.

const LN_2_HIGH = 0.693359375;
const LN_2_LOW = -2.1219444e-4;

// `x`, by a way that a compiler cannot see through, so that it does not regroup the sums around it.
fn opaque(x: f32) -> f32 {
    return from_bits(bitcast<u32>(x) | p.zero);
}

fn with_sign(x: f32, like: f32) -> f32 {
    return from_bits(magnitude(x) | (bitcast<u32>(like) & SIGN));
}

// e^r - 1, for |r| up to ln 2 / 2.
fn expm1_near_zero(r: f32) -> f32 {
    let series = 0.49999997 + r * (0.16666543 + r * (0.0416672 + r * (0.00836658 + r * 0.001388252)));
    return fma(r * r, series, r);
}

fn two_to(n: i32) -> f32 {
    return from_bits(u32(n + 127) << 23u);
}

// 2^n e^r, for a whole n.
fn scaled_exp(n: f32, r: f32) -> f32 {
    // 2^n may be out of range where the result is not, so half of it goes straight to the exponent.
    let part = i32(n) >> 1u;
    let scaled = bitcast<f32>(bitcast<i32>(1.0 + opaque(expm1_near_zero(r))) + (part << 23u));
    return scaled * two_to(i32(n) - part);
}

fn exp_f32(x: f32) -> f32 {
    let bounded = clamp(x, -104.0, 89.0);
    let n = round(bounded * 1.442695);
    let r = fma(n, -LN_2_LOW, opaque(fma(n, -LN_2_HIGH, bounded)));
    return select(scaled_exp(n, r), x, is_nan(x));
}

fn exp2_f32(x: f32) -> f32 {
    let bounded = clamp(x, -151.0, 128.0);
    let n = round(bounded);
    return select(scaled_exp(n, opaque(bounded - n) * 0.6931472), x, is_nan(x));
}

fn expm1_f32(x: f32) -> f32 {
    return select(exp_f32(x) - 1.0, expm1_near_zero(x), magnitude(x) < magnitude(0.3465));
}

fn tanh_f32(x: f32) -> f32 {
    let grown = expm1_f32(2.0 * min(abs(x), 9.1));
    let y = select(grown / (grown + 2.0), 1.0, abs(x) >= 9.1);
    return select(with_sign(y, x), x, is_nan(x));
}

fn sigmoid_f32(x: f32) -> f32 {
    let small = exp_f32(-abs(x));
    return select(select(small, 1.0, x >= 0.0) / (1.0 + small), x, is_nan(x));
}

// -expm1(log(erfc |x|)), with a polynomial for the logarithm.
fn erf_f32(x: f32) -> f32 {
    let a = min(abs(x), 4.0);
    let tail = 0.0016508799 + a * (-0.0006215163 + a * (0.000113765745 + a * -8.742921e-6));
    let middle = 0.10277809 + a * (-0.019156775 + a * (-0.00014882103 + a * tail));
    let series = 0.12837917 + a * (0.63661945 + a * middle);
    return select(with_sign(expm1_f32(fma(series, -a, -a)), x), x, is_nan(x));
}

// log(1 + f), for 1 + f from sqrt(1/2) to sqrt 2.
fn log1p_near_zero(f: f32) -> f32 {
    let s = f / (2.0 + f);
    let z = s * s;
    return fma(s, fma(0.66666776 + z * (0.39977577 + z * 0.2987106), z, -f), f);
}

fn log_f32(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    if magnitude(x) == 0u {
        return from_bits(SIGN | INFINITY);
    }
    if bits >= INFINITY {
        return from_bits(select(NAN, INFINITY, bits == INFINITY));
    }
    // A subnormal is its bits times 2^-149.
    let is_subnormal = bits < 0x800000u;
    let normal = select(bits, bitcast<u32>(f32(bits)), is_subnormal);
    // The offset carries into the exponent just when the significand reaches sqrt 2.
    let biased = (normal + 0x4afb0du) >> 23u;
    let significand = from_bits(normal + 0x3f800000u - (biased << 23u));
    let n = f32(i32(biased) - select(127, 276, is_subnormal));
    return fma(n, LN_2_HIGH, opaque(fma(n, LN_2_LOW, log1p_near_zero(opaque(significand - 1.0)))));
}

fn log1p_f32(x: f32) -> f32 {
    return select(log_f32(1.0 + x), log1p_near_zero(x), magnitude(x) < magnitude(0.29));
}

fn pow_f32(base: f32, exponent: f32) -> f32 {
    if magnitude(exponent) == 0u || bitcast<u32>(base) == bitcast<u32>(1.0f) {
        return 1.0;
    }
    let is_whole = floor(exponent) == exponent;
    let is_negative = base < 0.0 && is_finite(base);
    if is_nan(base) || is_nan(exponent) || (is_negative && !is_whole) {
        return from_bits(NAN);
    }
    var size = 1.0;
    if is_whole && abs(exponent) <= 64.0 {
        // Products keep small powers exact.
        var factor = select(abs(base), 1.0 / abs(base), exponent < 0.0);
        for (var rest = u32(abs(exponent)); rest > 0u; rest >>= 1u) {
            size = select(size, size * factor, (rest & 1u) == 1u);
            factor *= factor;
        }
    } else if abs(base) != 1.0 {
        size = exp_f32(exponent * log_f32(abs(base)));
    }
    let is_odd = is_whole && floor(0.5 * exponent) != 0.5 * exponent;
    return select(size, with_sign(size, base), is_odd);
}
