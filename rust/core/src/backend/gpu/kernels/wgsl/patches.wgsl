// The column buffer of `image`, which is never stored: a row for each output pixel, and a column
// for each weight of a filter.

fn column_buffer(group: u32, row: u32, column: u32) -> f32 {
    let place = pixel(row, p.output_y, p.output_x);
    let at = tap(column, p.inputs);
    let read = source(place.yz, at.yz);
    if !is_inside(read) {
        return 0.0;
    }
    return image(place.x, group * p.inputs + at.x, read.x, read.y);
}
