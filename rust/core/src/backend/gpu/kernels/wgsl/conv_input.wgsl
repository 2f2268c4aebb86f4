// The gradient of a convolution's input, as one product for each group: input pixels × taps of each
// output channel × input channels.

fn left(group: u32, row: u32, k: u32) -> f32 {
    let place = pixel(row, p.input_y, p.input_x);
    let at = tap(k, p.outputs);
    let stride = vec2(p.stride_y, p.stride_x);
    let padded = place.yz + vec2(p.padding_y, p.padding_x);
    let start = padded - reach(at.yz);
    let reader = start / stride;
    let is_read = all(padded >= reach(at.yz)) && all(reader * stride == start);
    if !is_read || any(reader >= vec2(p.output_y, p.output_x)) {
        return 0.0;
    }
    return maps(place.x, group * p.outputs + at.x, reader.x, reader.y);
}

fn right(group: u32, k: u32, column: u32) -> f32 {
    let at = tap(k, p.outputs);
    return filters(group * p.outputs + at.x, column, at.y, at.z);
}
