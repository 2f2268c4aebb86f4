// What every shader has. A compiler may assume that floats are finite, and so fold `x != x` or
// `max(x, 0.0)` wrongly: NaN and infinity are told by their bits.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;

// A constant expression may not be infinite, and a call is none.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn magnitude(x: f32) -> u32 {
    return bitcast<u32>(x) & ~SIGN;
}

fn is_nan(x: f32) -> bool {
    return magnitude(x) > INFINITY;
}

fn is_finite(x: f32) -> bool {
    return magnitude(x) < INFINITY;
}

// `g`, unless `y` is zero or negative.
fn relu_backward(g: f32, y: f32) -> f32 {
    return select(0.0, g, is_nan(y) || y > 0.0);
}

// Keys whose order is that of the elements, with both zeros equal. NaN ranks above all, in a rising
// key and in a falling one.
fn rising_f32(x: f32) -> u32 {
    let key = select(SIGN + magnitude(x), SIGN - magnitude(x), bitcast<u32>(x) >= SIGN);
    return select(key, ~0u, is_nan(x));
}

fn falling_f32(x: f32) -> u32 {
    return select(~rising_f32(x), ~0u, is_nan(x));
}

fn rising_i32(x: i32) -> u32 {
    return bitcast<u32>(x) ^ SIGN;
}

fn falling_i32(x: i32) -> u32 {
    return ~rising_i32(x);
}

fn rising_u32(x: u32) -> u32 {
    return x;
}

fn falling_u32(x: u32) -> u32 {
    return ~x;
}
