// The gradient of a convolution's weight, as one product for each group: filter weights × output
// pixels × output channels.

fn terms(group: u32) -> vec3<u32> {
    return vec3(p.output_x, p.output_y, p.batch);
}

fn left_line(group: u32, row: u32) -> vec4<u32> {
    let at = tap(row, p.inputs);
    return vec4(group * p.inputs + at.x, 0u, at.yz);
}

fn left(line: vec4<u32>, k: vec3<u32>) -> Left {
    let read = source(k.yx, line.zw);
    if !is_inside(read) {
        return Left();
    }
    return image(k.z, line.x, read.x, read.y);
}

fn right_line(group: u32, column: u32) -> vec4<u32> {
    return vec4(group * p.outputs + column);
}

fn right(line: vec4<u32>, k: vec3<u32>) -> Right {
    return maps(k.z, line.x, k.y, k.x);
}
