// Arithmetic on int64 that is held in 32 bits. A result that does not fit sets `overflowed`.

var<private> overflowed: bool = false;

const LOWEST = -2147483647i - 1i;

// The upper half of the 64-bit product.
fn high_product(a: u32, b: u32) -> u32 {
    let lower = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let upper = (a & 0xffffu) * (b >> 16u) + (lower & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (lower >> 16u) + (upper >> 16u);
}

// An integer as the lower and upper words of 64 bits.
fn widen(x: i32) -> vec2<u32> {
    return bitcast<vec2<u32>>(vec2(x, x >> 31u));
}

fn add_wide(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x));
}

fn narrow(wide: vec2<u32>) -> i32 {
    overflowed = overflowed || widen(bitcast<i32>(wide.x)).y != wide.y;
    return bitcast<i32>(wide.x);
}

fn add_i32(a: i32, b: i32) -> i32 {
    return narrow(add_wide(widen(a), widen(b)));
}

fn sub_i32(a: i32, b: i32) -> i32 {
    return narrow(add_wide(add_wide(widen(a), ~widen(b)), vec2(1u, 0u)));
}

fn mul_i32(a: i32, b: i32) -> i32 {
    let x = widen(a);
    let y = widen(b);
    return narrow(vec2(x.x * y.x, high_product(x.x, y.x) + x.x * y.y + x.y * y.x));
}

// A negative power rounds toward zero, as in PyTorch.
fn pow_i32(base: i32, exponent: i32) -> i32 {
    if exponent < 0 && abs(base) != 1 {
        return 0;
    }
    var power = 1;
    var factor = base;
    for (var rest = bitcast<u32>(abs(exponent)); rest > 0u; rest >>= 1u) {
        power = mul_i32(power, select(1, factor, (rest & 1u) == 1u));
        factor = mul_i32(factor, select(1, factor, rest > 1u));
    }
    return power;
}

// A divisor of zero has been refused elsewhere.
fn remainder_i32(a: i32, b: i32) -> i32 {
    let rest = select(a - a / b * b, 0, b == 0 || b == -1);
    return select(rest, rest + b, rest != 0 && (rest < 0) != (b < 0));
}

fn floor_divide_i32(a: i32, b: i32) -> i32 {
    overflowed = overflowed || (a == LOWEST && b == -1);
    return a / b - i32(remainder_i32(a, b) != 0 && (a < 0) != (b < 0));
}

// Toward zero. NaN gives 0, as on the CPU.
fn truncate(x: f32) -> i32 {
    overflowed = overflowed || (!is_nan(x) && (x < -0x1p31f || x >= 0x1p31f));
    return select(i32(x), 0, is_nan(x));
}
