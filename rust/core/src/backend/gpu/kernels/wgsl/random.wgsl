// Threefry-2x32 with 20 rounds, of the key and counter that `quarters` holds in 16-bit pieces. It
// gives the CPU's bits.

fn state_word(i: u32) -> u32 {
    return u32(quarters(2u * i)) | (u32(quarters(2u * i + 1u)) << 16u);
}

fn mix_once(x: vec2<u32>, rotation: u32) -> vec2<u32> {
    return vec2(x.x + x.y, ((x.y << rotation) | (x.y >> (32u - rotation))) ^ (x.x + x.y));
}

fn mix_four(x: vec2<u32>, rotations: vec4<u32>) -> vec2<u32> {
    return mix_once(mix_once(mix_once(mix_once(x, rotations.x), rotations.y), rotations.z), rotations.w);
}

fn threefry(offset: u32) -> vec2<u32> {
    let keys = vec3(state_word(0u), state_word(1u), state_word(0u) ^ state_word(1u) ^ 0x1bd11bdau);
    let odd = vec4(13u, 15u, 26u, 6u);
    let even = vec4(17u, 29u, 16u, 24u);
    var x = add_wide(vec2(state_word(2u), state_word(3u)), vec2(offset, 0u)) + keys.xy;
    x = mix_four(x, odd) + keys.yz + vec2(0u, 1u);
    x = mix_four(x, even) + keys.zx + vec2(0u, 2u);
    x = mix_four(x, odd) + keys.xy + vec2(0u, 3u);
    x = mix_four(x, even) + keys.yz + vec2(0u, 4u);
    return mix_four(x, odd) + keys.zx + vec2(0u, 5u);
}

fn draw_f32(i: u32) -> f32 {
    let bits = threefry(i / 2u);
    return f32(select(bits.x, bits.y, i % 2u == 1u) >> 8u) * 0x1p-24f;
}

// 63 bits modulo `p.below`, by long division.
fn draw_i32(i: u32) -> i32 {
    let bits = threefry(i);
    var rest = (bits.y >> 1u) % p.below;
    for (var bit = 32u; bit > 0u; bit--) {
        rest = ((rest << 1u) | ((bits.x >> (bit - 1u)) & 1u)) % p.below;
    }
    return i32(rest);
}
