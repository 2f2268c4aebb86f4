// The gradient of a convolution's weight, as one product for each group: filter weights × output
// pixels × output channels.

fn left(group: u32, row: u32, k: u32) -> f32 {
    return column_buffer(group, k, row);
}

fn right(group: u32, k: u32, column: u32) -> f32 {
    let place = pixel(k, p.output_y, p.output_x);
    return maps(place.x, group * p.outputs + column, place.y, place.z);
}
