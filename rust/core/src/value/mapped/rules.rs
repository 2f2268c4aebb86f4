//! From an op on one example to ops on the whole batch.
//!
//! There are two ways. The batch can be *folded* into a dimension whose [role](AxisRole) is independent,
//! so that 32 examples of `[5, k] · [k, n]` are one `[160, k] · [k, n]`. Or each operand gets a *leading*
//! axis. A composite that allows neither is decomposed.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Mapped, VmapLevel, align};
use crate::base::{Device, Dims, Result, Scalar, Shape, Span, Type, View, bail};
use crate::ir::{
    AxisRole, Composite, Conv, ConvShape, CountLabels, Dimension, Fold, Integers, Map, Op, Part,
    Random, Role,
};
use crate::value::apply::types_of;
use crate::value::autodiff::{self, is_grad_enabled, with_grad};
use crate::value::{Data, Value, Values};

/// An input, as the latest level of an op's inputs sees it.
struct MappedOperand {
    value: Value,
    /// Its first axis counts the examples. If not, they share it.
    is_batched: bool,
}

impl MappedOperand {
    /// With an axis of examples, whether they share it or not.
    fn batch(&self, size: usize) -> Result<Value> {
        if self.is_batched { Ok(self.value.clone()) } else { self.value.repeated(size) }
    }
}

#[allow(clippy::large_enum_variant, reason = "it lives for one op")]
enum Rule {
    /// All examples share every input.
    Once,
    /// The op for a batch that is folded into this dimension.
    Folded(Op, Dimension),
    /// The op for operands with a leading axis.
    Leading(Op),
    /// There are no examples to make groups of.
    Empty,
    Counted(CountLabels),
    Drawn(Random),
}

/// Applies an op to inputs of which some are mapped.
pub(crate) fn apply(op: Op, device: Option<Device>, inputs: &[&Value]) -> Result<Values> {
    let levels = inputs.iter().filter_map(|input| input.data.levels().next());
    let level = levels.max_by_key(|level| level.id).expect("some input is mapped");
    let layers: SmallVec<[Option<&Mapped>; 4]> =
        inputs.iter().map(|it| it.data.outermost().filter(|it| it.level == level)).collect();
    let batched: SmallVec<[bool; 8]> =
        layers.iter().map(|layer| layer.is_some_and(|it| !it.is_uniform)).collect();
    // An error must speak of the shapes that the user's function sees.
    let results = op.description().infer(&types_of(inputs))?;
    let rule = match (choose(&op, inputs, &batched, &results, level.size), &op) {
        (Some(rule), _) => rule,
        // A shared input has a gradient for each example. The tape has aligned its own operands so.
        (None, Op::Composite(composite @ Composite::Gradient(gradient)))
            if layers[..gradient.needed.len()].iter().any(Option::is_some) =>
        {
            let lifted = |(index, input): (usize, &&Value)| match gradient.needed.get(index) {
                Some(true) => input.lifted(&[level]),
                _ => Ok((*input).clone()),
            };
            let inputs = inputs.iter().enumerate().map(lifted).collect::<Result<Vec<_>>>()?;
            return composite.decomposed(&Vec::from_iter(&inputs), device);
        }
        (None, Op::Composite(composite)) => return composite.decomposed(inputs, device),
        (None, _) => bail!(Value, "vmap cannot map {}", op.description().name()),
    };
    let run = || -> Result<Values> {
        let operand = |(&input, layer): (&&Value, &Option<&Mapped>)| {
            let value = match layer {
                Some(layer) if layer.is_uniform => input.beside(layer.inner.clone()),
                Some(_) => input.leave(level)?,
                None => input.clone(),
            };
            Ok(MappedOperand { value, is_batched: layer.is_some_and(|it| !it.is_uniform) })
        };
        let operands = inputs.iter().zip(&layers).map(operand).collect::<Result<Vec<_>>>()?;
        let outputs = rule.run(&op, &operands, &results, level, device)?;
        outputs.iter().map(|output| output.enter(level, matches!(rule, Rule::Once))).collect()
    };
    let is_for_each_example = |(input, layer): (&&Value, &Option<&Mapped>)| {
        input.requires_grad() && layer.is_some_and(|it| it.is_uniform)
    };
    if !is_grad_enabled() || !inputs.iter().zip(&layers).any(is_for_each_example) {
        return run();
    }
    let mut outputs = with_grad(false, run)?;
    let inputs = align(inputs, &mut outputs)?;
    autodiff::record(op, &Vec::from_iter(&inputs), &mut outputs);
    Ok(outputs)
}

/// The numbers of a view of a mapped value.
pub(crate) fn view(value: &Value, mapped: &Mapped, view: &View) -> Result<Data> {
    let (inner, size) = (value.beside(mapped.inner.clone()), mapped.level.size);
    let viewed = match view {
        _ if mapped.is_uniform => inner.view(view),
        View::Expand(shape) => padded(&inner, shape.len())?.view(&view.with_leading_axis(size)),
        _ => inner.view(&view.with_leading_axis(size)),
    };
    Ok(Data::mapped(mapped.level, viewed?.data, mapped.is_uniform))
}

/// A batch whose examples have `rank` axes, as broadcasting would add them.
fn padded(batch: &Value, rank: usize) -> Result<Value> {
    let mut shape = Shape::from_slice(batch.shape());
    shape.insert_many(1, std::iter::repeat_n(1, rank + 1 - batch.rank()));
    batch.reshape(&shape)
}

fn choose(
    op: &Op,
    inputs: &[&Value],
    batched: &[bool],
    results: &[Type],
    size: usize,
) -> Option<Rule> {
    match op {
        _ if !batched.contains(&true) => return Some(Rule::Once),
        _ if op.elementwise().is_some() => return Some(Rule::Leading(op.clone())),
        Op::CountLabels(op) => return Some(Rule::Counted(*op)),
        Op::Composite(Composite::Random(op)) => return Some(Rule::Drawn(op.clone())),
        _ => {}
    }
    let dimensions = op.description().axis_roles(&types_of(inputs), results);
    let can_take_batch = |dimension: &Dimension| {
        dimension.role == AxisRole::Independent
            && (0..inputs.len()).all(|index| !batched[index] || dimension.input(index).is_some())
    };
    let mut folds: Vec<(Op, Dimension)> = (dimensions.into_iter().filter(can_take_batch))
        .filter_map(|it| Some((op.for_part(&it, it.extent.checked_mul(size)?)?, it)))
        .collect();
    let shared = || (0..inputs.len()).filter(|&index| !batched[index]);
    let repeats = |dimension: &Dimension| shared().any(|index| dimension.input(index).is_some());
    let moves = |dimension: &Dimension| {
        let is_inner = |index: usize| {
            dimension.input(index).is_some_and(|axis| {
                dimension.extent > 1 && inputs[index].shape()[..axis].iter().any(|&n| n > 1)
            })
        };
        (0..inputs.len()).any(is_inner)
    };
    folds.sort_by_key(|(_, dimension)| (repeats(dimension), moves(dimension)));
    let best = folds.into_iter().next();
    // With a leading axis, a shared input is read again for each example, and its gradient is a sum
    // of as many tensors. A shared matrix would even be factorized again.
    let is_tracked = is_grad_enabled() && shared().any(|index| inputs[index].requires_grad());
    let is_costly = is_tracked || matches!(op, Op::Linalg(_));
    let pays = best.as_ref().is_some_and(|(_, dimension)| {
        shared().next().is_some() && !repeats(dimension) && (is_costly || !moves(dimension))
    });
    match (op.description().with_leading_axis(size), best, op) {
        (Part::Same, ..) if !pays => Some(Rule::Leading(op.clone())),
        (Part::Changed(op), ..) if !pays => Some(Rule::Leading(op)),
        (_, Some((op, dimension)), _) => Some(Rule::Folded(op, dimension)),
        (_, None, Op::Conv(_)) if size == 0 => Some(Rule::Empty),
        (_, None, Op::Conv(conv)) => Some(as_groups(conv, size)),
        _ => None,
    }
}

/// Examples with weights of their own are the groups of one convolution.
fn as_groups(conv: &Conv, size: usize) -> Rule {
    let channels = |role| Some(usize::from(role != Role::Weight));
    let (groups, factors) = (conv.shape.groups, conv.result.factors().map(channels));
    let shape = Arc::new(ConvShape { groups: groups * size, ..ConvShape::clone(&conv.shape) });
    let dimension = Dimension::new(AxisRole::Independent, groups, factors, [channels(conv.result)]);
    Rule::Folded(Op::Conv(Conv { shape, ..conv.clone() }), dimension)
}

impl Rule {
    /// The outputs. Unless it is `Once`, their first axis counts the examples.
    fn run(
        &self,
        original: &Op,
        operands: &[MappedOperand],
        results: &[Type],
        VmapLevel { size, .. }: VmapLevel,
        device: Option<Device>,
    ) -> Result<Values> {
        let applied = |op: &Op, prepare: &dyn Fn(usize, &MappedOperand) -> Result<Value>| {
            let inputs = operands.iter().enumerate().map(|(index, it)| prepare(index, it));
            let inputs = inputs.collect::<Result<SmallVec<[Value; 4]>>>()?;
            op.clone().apply_on(device, &inputs.iter().collect::<SmallVec<[_; 4]>>())
        };
        match self {
            Self::Once => applied(original, &|_, operand| Ok(operand.value.clone())),
            Self::Leading(op) if op.elementwise().is_some() || matches!(op, Op::Matmul(_)) => {
                // These broadcast their operands themselves.
                applied(op, &|_, MappedOperand { value, is_batched }| match is_batched {
                    true => padded(value, results[0].shape.len()),
                    false => Ok(value.clone()),
                })
            }
            Self::Leading(op) => applied(op, &|_, operand| operand.batch(size)),
            Self::Folded(op, dimension) => {
                let outputs = applied(op, &|index, operand| match dimension.input(index) {
                    Some(axis) => folded(&operand.batch(size)?, axis),
                    None => Ok(operand.value.clone()),
                })?;
                let each = |(index, output): (usize, &Value)| match dimension.output(index) {
                    Some(axis) => unfolded(output, axis, &results[index], size),
                    None => output.repeated(size),
                };
                outputs.iter().enumerate().map(each).collect()
            }
            Self::Empty => Ok(smallvec![Value::zeros(&results[0])?.placed(device)?.repeated(0)?]),
            Self::Counted(op) => {
                let labels = &operands[0].value;
                applied(original, &|_, _| labels.reshape(&[labels.numel()]))?;
                let counts = Map::Ne.of(&[labels, &Value::number(Scalar::Int(op.ignore))?])?;
                Ok(smallvec![counts.cast(op.dtype)?.reduce(Fold::Sum, &[1], false)?])
            }
            Self::Drawn(op) => Ok(smallvec![drawn(op, &operands[0].value, device)?]),
        }
    }
}

/// Merges the first axis of a batch into the outer end of an `axis` of its examples.
fn folded(batch: &Value, axis: usize) -> Result<Value> {
    let mut shape = Shape::from_slice(&batch.shape()[1..]);
    shape[axis] *= batch.shape()[0];
    batch.permute(&beside_axis(batch.rank(), axis))?.reshape(&shape)
}

/// Undoes [`folded`].
fn unfolded(whole: &Value, axis: usize, example: &Type, size: usize) -> Result<Value> {
    let mut shape = example.shape.clone();
    shape.insert(axis, size);
    whole.reshape(&shape)?.permute(&View::inverse(&beside_axis(shape.len(), axis)))
}

/// The order that puts the first axis of a batch just before an `axis` of its examples.
fn beside_axis(rank: usize, axis: usize) -> Dims {
    (1..=axis).chain([0]).chain(axis + 1..rank).collect()
}

/// The draws from `states`, each of which starts where the draw before it ends. So they are the rows
/// of one draw, whose rows are filled up to whole counters.
fn drawn(op: &Random, states: &Value, device: Option<Device>) -> Result<Value> {
    let (size, count) = (states.shape()[0], op.shape.iter().product::<usize>());
    let first = states.view(&View::along(states.shape(), 0, Span::run(0, size.min(1))))?;
    let first = first.reduce(Fold::Sum, &[0], false)?;
    let is_shuffled = op.integers == Integers::Shuffled;
    let integers = if is_shuffled { Integers::Whole } else { op.integers };
    let ty = Type::new(op.dtype, &[size, count.next_multiple_of(8 / op.dtype.size())])?;
    let rows = first.draw(Random::new(&ty, integers), device)?;
    let rows = rows.view(&View::along(&ty.shape, 1, Span::run(0, count)))?;
    let rows = if is_shuffled { rows.argsort(1, false)? } else { rows };
    rows.reshape(&[&[size], &op.shape[..]].concat())
}
