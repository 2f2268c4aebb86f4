// A convolution as one product for each group: output pixels × filter weights × output channels.

fn terms(group: u32) -> vec3<u32> {
    return vec3(p.inputs, p.taps_x, p.taps_y);
}

fn left_line(group: u32, row: u32) -> vec4<u32> {
    let place = pixel(row, p.output_y, p.output_x);
    return vec4(place.x, group * p.inputs, source(place.yz, vec2(0u)));
}

fn left(line: vec4<u32>, k: vec3<u32>) -> Left {
    let read = line.zw + reach(k.zy);
    if !is_inside(read) {
        return Left();
    }
    return image(line.x, line.y + k.x, read.x, read.y);
}

fn right_line(group: u32, column: u32) -> vec4<u32> {
    return vec4(group * p.outputs + column);
}

fn right(line: vec4<u32>, k: vec3<u32>) -> Right {
    return filters(line.x, k.x, k.z, k.y);
}
