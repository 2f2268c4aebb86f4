//! Finds the bools of a chain that can be floats instead: 1 for true, and 0 for false.
//!
//! A comparison of floats that only chooses between floats then needs no packing into bytes, and
//! runs on the [arithmetic machine](super::arithmetic) with the steps around it.

use crate::base::{DType, Type};
use crate::ir::{Fused, Map, Step};

/// Gives each such value, in the types of a chain's values, the dtype of the floats beside it.
pub(super) fn widen(op: &Fused, types: &mut [Type]) {
    let inputs = types.len() - op.steps.len();
    let is_logic = |step: &Step| matches!(step.map, Map::And | Map::Or | Map::Xor | Map::Not);
    // First every bool that could be made as a float, then less those that cannot be read as one.
    let mut masks: Vec<Option<DType>> = vec![None; inputs];
    for step in op.steps.iter() {
        let first = step.inputs[0];
        masks.push(match step.map {
            Map::Eq | Map::Ne | Map::Lt | Map::Le => {
                Some(types[first].dtype).filter(|dtype| dtype.is_float())
            }
            _ => masks[first].filter(|_| is_logic(step)),
        });
    }
    op.outputs.iter().for_each(|&output| masks[output] = None);
    loop {
        let before = masks.clone();
        for (step, value) in op.steps.iter().zip(inputs..) {
            let reads = match step.map {
                Map::Where | Map::Cast(_) => Some(types[value].dtype),
                _ => masks[value].filter(|_| is_logic(step)),
            };
            for &input in &step.inputs {
                if masks[input] != reads {
                    masks[input] = None;
                    masks[value] = masks[value].filter(|_| !is_logic(step));
                }
            }
        }
        if masks == before {
            break;
        }
    }
    for (ty, mask) in types.iter_mut().zip(masks) {
        ty.dtype = mask.unwrap_or(ty.dtype);
    }
}
