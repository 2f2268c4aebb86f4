//! Sums a product of two values without storing it, as variances and the gradients of scales do.

use crate::base::Result;
use crate::ir::{Fold, Graph, Map, Node, Op, Reduce, Rewrite, SumOfProducts, ValueId};

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    let factors = |node: &Node| {
        let (&Op::Reduce(Reduce { fold: Fold::Sum, axes }), &[terms]) =
            (&node.op, &node.inputs[..])
        else {
            return None;
        };
        let product = graph.producer(terms).filter(|product| product.op == Op::Map(Map::Mul))?;
        // A factor that would have stayed inside the product's chain would now be stored instead.
        let is_stored = |&factor: &ValueId| {
            let own = product.inputs.iter().filter(|&&input| input == factor).count();
            uses[factor.index()] as usize > own
                || graph.producer(factor).is_none_or(|source| !matches!(source.op, Op::Map(_)))
        };
        let suits = |factor: &ValueId| {
            graph.ty(*factor) == graph.ty(terms)
                && graph.constant(*factor).is_none()
                && is_stored(factor)
        };
        let pays = uses[terms.index()] == 1 && product.inputs.iter().all(suits);
        (pays && graph.ty(terms).dtype.is_float()).then(|| Node {
            op: Op::SumOfProducts(SumOfProducts { axes }),
            inputs: product.inputs.clone(),
            ..node.clone()
        })
    };
    let fused: Vec<Option<Node>> = graph.nodes.iter().map(factors).collect();
    let mut is_dropped = vec![false; graph.value_count()];
    for (node, _) in graph.nodes.iter().zip(&fused).filter(|pair| pair.1.is_some()) {
        is_dropped[node.inputs[0].index()] = true;
    }
    let mut rewrite = Rewrite::new(graph);
    for (node, fused) in graph.nodes.iter().zip(&fused) {
        if !node.outputs.first().is_some_and(|output| is_dropped[output.index()]) {
            rewrite.emit(fused.as_ref().unwrap_or(node))?;
        }
    }
    Ok(rewrite.finish())
}
