// Remainders, and the sine and cosine, which reduce their arguments in integers, exactly; and angles.

// A finite float's magnitude is its significand times 2^(exponent - 150).
fn exponent_of(x: f32) -> u32 {
    return max(magnitude(x) >> 23u, 1u);
}

fn significand_of(x: f32) -> u32 {
    return magnitude(x) - ((exponent_of(x) - 1u) << 23u);
}

// It has the sign of the divisor, as in Python.
fn remainder_f32(a: f32, b: f32) -> f32 {
    if !is_finite(a) || is_nan(b) || magnitude(b) == 0u {
        return from_bits(NAN);
    }
    var rest = a;
    if magnitude(a) >= magnitude(b) {
        var whole = significand_of(a) % significand_of(b);
        for (var shift = exponent_of(a) - exponent_of(b); shift > 0u; shift -= min(shift, 8u)) {
            whole = (whole << min(shift, 8u)) % significand_of(b);
        }
        let size = f32(whole) * 0x1p-23f * from_bits(exponent_of(b) << 23u);
        rest = select(size, -size, a < 0.0);
    }
    return select(rest, rest + b, rest != 0.0 && (rest < 0.0) != (b < 0.0));
}

fn floor_divide_f32(a: f32, b: f32) -> f32 {
    let exact = round(div_f32(a - remainder_f32(a, b), b));
    return select(exact, floor(div_f32(a, b)), is_nan(exact) || !is_finite(b));
}

// The bits of 1 / 2π, after a word of zeros.
const TURNS_PER_RADIAN = array<u32, 9>(
    0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau,
    0xf7aef158u,
);

fn turn_bits(first: u32) -> u32 {
    var table = TURNS_PER_RADIAN;
    let shift = first % 32u;
    return (table[first / 32u] << shift) | ((table[first / 32u + 1u] >> 1u) >> (31u - shift));
}

// sin(|x| + quarters · π/2).
fn shifted_sine(x: f32, quarters: u32) -> f32 {
    if !is_finite(x) {
        return from_bits(NAN);
    }
    var r = abs(x);
    var quadrant = quarters;
    if r > 0.785 {
        // The fraction of a turn, in 64 bits. Earlier bits of the table would add whole turns.
        let m = significand_of(x);
        let first = exponent_of(x) - 118u;
        let middle = turn_bits(first + 32u);
        let low = m * middle + high_product(m, turn_bits(first + 64u));
        let high = m * turn_bits(first) + high_product(m, middle) + u32(low < m * middle);
        let nearest = (high + 0x20000000u) >> 30u;
        r = (f32(bitcast<i32>(high - (nearest << 30u))) + f32(low) * 0x1p-32f) * 1.4629181e-9;
        quadrant += nearest;
    }
    let z = r * r;
    let sine = fma(-0.16666654 + z * (0.008332106 + z * -0.00019507884), z * r, r);
    let cosine = fma(-0.5 + z * (0.041666646 + z * (-0.0013887308 + z * 2.4432102e-5)), z, 1.0);
    let y = select(sine, cosine, (quadrant & 1u) == 1u);
    return select(y, -y, (quadrant & 2u) == 2u);
}

fn sin_f32(x: f32) -> f32 {
    return from_bits(bitcast<u32>(shifted_sine(x, 0u)) ^ (bitcast<u32>(x) & SIGN));
}

fn cos_f32(x: f32) -> f32 {
    return shifted_sine(x, 1u);
}

// As on the CPU: a series in the first octant, about the axis or the diagonal.
fn atan2_f32(y: f32, x: f32) -> f32 {
    if is_nan(y) || is_nan(x) {
        return from_bits(NAN);
    }
    let low = min(magnitude(y), magnitude(x));
    let high = max(magnitude(y), magnitude(x));
    var angle = select(0.0, 0.7853982, low == high && low != 0u);
    if low != high && high != INFINITY {
        // A divisor must be below 2^126.
        let scale = select(1.0, 0.125, from_bits(high) > 1e30);
        let rise = from_bits(low) * scale;
        let run = from_bits(high) * scale;
        let is_upper = rise > run * 0.41421357;
        let t = select(rise, rise - run, is_upper) / select(run, rise + run, is_upper);
        let z = t * t;
        let tail = -0.14263946 + z * (0.107436314 + z * -0.06451597);
        angle = select(0.0, 0.7853982, is_upper) + fma(-0.3333333 + z * (0.1999954 + z * tail), z * t, t);
    }
    angle = select(angle, 1.5707964 - angle, magnitude(y) > magnitude(x));
    angle = select(angle, 3.1415927 - angle, bitcast<u32>(x) >= SIGN);
    return from_bits(magnitude(angle) | (bitcast<u32>(y) & SIGN));
}
