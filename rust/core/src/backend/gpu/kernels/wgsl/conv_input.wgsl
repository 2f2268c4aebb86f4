// The gradient of a convolution's input, as one product for each phase and group: the phase's pixels ×
// its taps of each output channel × input channels. No term is zero for lack of a tap.

fn terms(matrix: u32) -> vec3<u32> {
    let taps = vec2(p.taps_y, p.taps_x);
    let counts = (taps + period() - 1u - first_taps(phase(matrix))) / period();
    return vec3(p.outputs, counts.y, counts.x);
}

fn left_line(matrix: u32, row: u32) -> vec4<u32> {
    let place = pixel(row, p.phase_height, p.phase_width);
    let own = phase(matrix);
    // The stride divides this exactly.
    let ahead = vec2<i32>(own + vec2(p.padding_y, p.padding_x) - reach(first_taps(own)));
    let reader = place.yz + vec2<u32>(ahead / vec2<i32>(stride()));
    return vec4(place.x, matrix % p.channels * p.outputs, reader);
}

fn left(line: vec4<u32>, k: vec3<u32>) -> Left {
    let reader = line.zw - k.zy * vec2(p.spacing_y, p.spacing_x);
    if any(reader >= vec2(p.output_y, p.output_x)) {
        return Left();
    }
    return maps(line.x, line.y + k.x, reader.x, reader.y);
}

fn right_line(matrix: u32, column: u32) -> vec4<u32> {
    return vec4(matrix % p.channels * p.outputs, column, first_taps(phase(matrix)));
}

fn right(line: vec4<u32>, k: vec3<u32>) -> Right {
    let at = line.zw + k.zy * period();
    return filters(line.x + k.x, line.y, at.x, at.y);
}
