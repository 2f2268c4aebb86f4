//! Keeping a chain of views short, however often a tensor is viewed again.

use super::{DType, Dims, Layout, Shape, Span, Type, View};

/// A chain of this length is not worth searching for a shorter one.
const SHORT: usize = 6;

impl View {
    /// Appends this view to a chain that starts from `shape`. Neighbours of one kind merge, and the
    /// end of a long chain is replaced by the few views that reach the same elements.
    pub(crate) fn append_to(self, chain: &mut Vec<Self>, shape: &[usize]) {
        match chain.last().and_then(|last| last.followed_by(&self)) {
            Some(merged) => *chain.last_mut().expect("it was just read") = merged,
            None => chain.push(self),
        }
        if chain.len() > SHORT {
            shorten(chain, shape);
        }
    }
}

fn shorten(chain: &mut Vec<View>, shape: &[usize]) {
    let (mut first, mut layouts) = (0, vec![Layout::row_major(shape)]);
    let mut is_expanded = false;
    for (index, view) in chain.iter().enumerate() {
        let last = &layouts[layouts.len() - 1];
        // It does not fit if `.data` has given the base of a view another shape.
        let Ok(ty) = view.output_type(&Type { dtype: DType::Bool, shape: last.shape.clone() })
        else {
            return;
        };
        match view.apply(last) {
            // The first expansion stays, because it is what makes the tensor refuse writes.
            Some(next) if !is_expanded && next.is_broadcast() => {
                (first, layouts, is_expanded) = (index + 1, vec![next], true);
            }
            Some(next) => layouts.push(next),
            // So does a reshape that strides cannot express.
            None => (first, layouts) = (index + 1, vec![Layout::row_major(&ty.shape)]),
        }
    }
    let end = &layouts[layouts.len() - 1];
    for (kept, from) in (first..).zip(&layouts) {
        if let Some(views) =
            direct_views(from, end).filter(|views| kept + views.len() < chain.len())
        {
            chain.splice(kept.., views);
            return;
        }
    }
}

/// A slice, a permutation, a reshape and an expansion that lead from one layout to another, if each
/// axis of `to` runs along one axis of `from`.
///
/// From shape (4, 6) and strides (6, 1) to shape (2, 1, 3), strides (2, 0, 6) and offset 7: the offset
/// is the corner (1, 1), and stride 2 is a step of 2 along axis 1. So it is `[1:4, 1:4:2].T[:, None]`.
fn direct_views(from: &Layout, to: &Layout) -> Option<Vec<View>> {
    let moves = |&(extent, stride): &(usize, usize)| extent > 1 && stride > 0;
    let mut axes = from.order();
    axes.retain(|axis| moves(&(from.shape[*axis], from.strides[*axis])));
    let mut spans = vec![Span::run(0, 1); from.rank()];
    let mut rest = to.offset.checked_sub(from.offset)?;
    for &axis in &axes {
        spans[axis].start = rest / from.strides[axis];
        rest %= from.strides[axis];
    }
    let mut order = Dims::new();
    for (len, stride) in to.axes().filter(moves) {
        let &axis = axes.iter().find(|&&axis| stride % from.strides[axis] == 0)?;
        (spans[axis].len, spans[axis].step) = (len, stride / from.strides[axis]);
        order.push(axis);
    }
    let others: Dims = (0..from.rank()).filter(|axis| !order.contains(axis)).collect();
    order.extend(others);
    let distinct: Shape = to.axes().map(|axis| if moves(&axis) { axis.0 } else { 1 }).collect();
    let fits = spans.iter().zip(&from.shape).all(|(span, &extent)| span.fits(extent));
    if !fits || order.len() != from.rank() {
        return None;
    }
    let all = [
        View::Slice(spans),
        View::Permute(order),
        View::Reshape(distinct),
        View::Expand(to.shape.clone()),
    ];
    let (mut views, mut layout) = (Vec::new(), from.clone());
    for view in all {
        if !view.is_identity(&layout.shape) {
            layout = view.apply(&layout)?;
            views.push(view);
        }
    }
    (layout.same_strides(to) && layout.offset == to.offset).then_some(views)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rng, for_seeds};

    fn any_view(rng: &mut Rng, shape: &[usize]) -> View {
        let (axis, numel) = (rng.below(shape.len()), shape.iter().product::<usize>());
        match rng.below(5) {
            0 => {
                let (start, step) =
                    (rng.below(shape[axis].min(2)), rng.pick(&[1, 1, 1, 2]).min(shape[axis]));
                View::along(
                    shape,
                    axis,
                    Span { start, len: (shape[axis] - start).div_ceil(step), step },
                )
            }
            1 => View::Permute((0..shape.len()).map(|i| (i + axis) % shape.len()).collect()),
            2 if shape.len() < 5 => View::Expand([&[rng.between(1, 2)], shape].concat().into()),
            3 if shape.len() < 5 => {
                View::Reshape([&shape[..axis], &[1], &shape[axis..]].concat().into())
            }
            _ => {
                let rows =
                    rng.pick(&(1..=numel).filter(|rows| numel % rows == 0).collect::<Vec<_>>());
                View::Reshape([rows, numel / rows][..].into())
            }
        }
    }

    #[test]
    fn a_shortened_chain_reaches_the_same_elements() {
        for_seeds(500, |rng| {
            let start = Layout::row_major(&[6, 4, 10]);
            let (mut chain, mut expected) = (Vec::new(), start.clone());
            for _ in 0..40 {
                let view = any_view(rng, &expected.shape);
                let Some(next) = view.apply(&expected) else { continue };
                view.append_to(&mut chain, &start.shape);
                expected = next;
                let found = View::trace_layout(&chain, &start).unwrap();
                assert!(found.same_strides(&expected) && found.offset == expected.offset);
            }
        });
    }

    #[test]
    fn a_window_that_shrinks_through_other_shapes_keeps_a_short_chain() {
        let mut chain = Vec::new();
        for rows in (2..=300).rev() {
            View::Reshape([1, rows * 4][..].into()).append_to(&mut chain, &[300, 4]);
            View::along(&[1, rows * 4], 1, Span::run(4, rows * 4 - 4))
                .append_to(&mut chain, &[300, 4]);
            View::Reshape([rows - 1, 4][..].into()).append_to(&mut chain, &[300, 4]);
            assert!(chain.len() <= SHORT);
        }
    }
}
