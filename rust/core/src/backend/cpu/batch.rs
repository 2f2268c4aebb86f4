//! Several products in one dispatch. Each runs the kernel that it would run alone, and the bits of
//! a kernel do not depend on its threads, so only the sharing of the threads differs.

use std::sync::OnceLock;

use super::tasks::{Cuts, MAX_TASKS, task_count};
use super::{Target, eager, thread_count};
use crate::base::Result;
use crate::ir::Op;
use crate::memory::Array;

/// The cycles that a product takes whatever its size: finding its kernel, and allocating.
const OVERHEAD: usize = 200;

/// The rough cost of `[m, k, n]`, at 32 multiply-adds and 8 elements of memory a cycle. It errs
/// low, because a batch of a few microseconds loses more by moving between cores than it gains.
pub(crate) fn cycles(shape: [usize; 3]) -> usize {
    let [m, k, n] = shape.map(|extent| extent as f64);
    // Beyond 2^32 the cost changes no choice, and sums of costs must not overflow.
    (m * k * n / 32.0 + (m * k + k * n + m * n) / 8.0).min(f64::from(u32::MAX)) as usize + OVERHEAD
}

/// Collects `product` of each index of `costs`. Small products share one fork-join, inside which
/// their own tasks run serially, and each large one has all the threads in turn.
pub(crate) fn dispatch<R: Send + Sync>(
    costs: &[usize],
    product: impl Fn(usize) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let total: usize = costs.iter().sum();
    let threads = thread_count()?;
    if threads == 1 || task_count(total) == 1 {
        return (0..costs.len()).map(product).collect();
    }
    // With over half of a thread's share, a product would keep the other threads waiting.
    let is_small = |&index: &usize| match task_count(costs[index]) {
        1 => true,
        MAX_TASKS => false,
        _ => costs[index] <= total / (2 * threads),
    };
    let small: Vec<usize> = (0..costs.len()).filter(is_small).collect();
    let results: Vec<OnceLock<Result<R>>> = costs.iter().map(|_| OnceLock::new()).collect();
    let target = Target::current()?;
    Cuts::for_work(small.len(), 1, small.iter().map(|&index| costs[index]).sum()).run(|piece| {
        // A worker does not inherit the caller's target.
        target.scope(|| {
            for &index in &small[piece] {
                results[index].get_or_init(|| product(index));
            }
        });
    });
    let results = results.into_iter().enumerate();
    results.map(|(index, done)| done.into_inner().unwrap_or_else(|| product(index))).collect()
}

/// Runs a matmul op on each pair of factors, which have at least two axes.
pub(crate) fn run_products(op: &Op, pairs: &[[&Array; 2]]) -> Result<Vec<Array>> {
    let cost = |pair: &[&Array; 2]| {
        let [(a_stack, a), (b_stack, b)] = pair.map(|x| x.shape().split_at(x.shape().len() - 2));
        let matrices = a_stack.iter().product::<usize>().max(b_stack.iter().product());
        cycles([matrices.saturating_mul(a[0]), a[1], b[1]])
    };
    let costs: Vec<usize> = pairs.iter().map(cost).collect();
    dispatch(&costs, |index| Ok(eager::run(op, &pairs[index])?.swap_remove(0)))
}
