// The logarithms to bases 2 and 10, which give a whole number for a power of the base.

fn log2_f32(x: f32) -> f32 {
    let result = log_f32(x) * 1.442695;
    return select(result, round(result), (bitcast<u32>(x) & 0x7fffffu) == 0u && is_finite(result));
}

fn log10_f32(x: f32) -> f32 {
    var powers = array<f32, 76>(
        1e-37, 1e-36, 1e-35, 1e-34, 1e-33, 1e-32, 1e-31, 1e-30, 1e-29, 1e-28, 1e-27, 1e-26, 1e-25,
        1e-24, 1e-23, 1e-22, 1e-21, 1e-20, 1e-19, 1e-18, 1e-17, 1e-16, 1e-15, 1e-14, 1e-13, 1e-12,
        1e-11, 1e-10, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1e0, 1e1,
        1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14,
        1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22, 1e23, 1e24, 1e25, 1e26, 1e27,
        1e28, 1e29, 1e30, 1e31, 1e32, 1e33, 1e34, 1e35, 1e36, 1e37, 1e38,
    );
    let result = log_f32(x) * 0.4342945;
    let whole = select(0.0, clamp(round(result), -37.0, 38.0), is_finite(result));
    return select(result, whole, bitcast<u32>(x) == bitcast<u32>(powers[i32(whole) + 37]));
}
