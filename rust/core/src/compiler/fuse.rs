//! Joins elementwise ops of one shape, which treat subnormals alike, into chains.
//!
//! A chain stays open while nothing outside it has read its values. An op joins the open chains that
//! it reads, and any other reader closes them. So no chain can depend on itself, and the pass takes
//! linear time.

use crate::base::Result;
use crate::ir::{Fused, Graph, Node, Op, Origin, Rewrite, Step, ValueId, ValueIds};

#[derive(Default)]
struct Chain {
    nodes: Vec<usize>,
    /// The values that it reads from outside.
    inputs: ValueIds,
}

impl Chain {
    fn size(&self) -> usize {
        self.nodes.len() + self.inputs.len()
    }
}

fn flushes(node: &Node) -> bool {
    matches!(node.op, Op::Flushed(_))
}

struct Fuser<'a> {
    graph: &'a Graph,
    uses: Vec<u32>,
    rewrite: Rewrite<'a>,
    /// Each open chain, at the index of its newest node.
    chains: Vec<Option<Chain>>,
    /// For each node, where its open chain is.
    chain_of: Vec<Option<usize>>,
}

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let count = graph.nodes.len();
    let mut fuser = Fuser {
        graph,
        uses: graph.use_counts(),
        rewrite: Rewrite::new(graph),
        chains: (0..count).map(|_| None).collect(),
        chain_of: vec![None; count],
    };
    for (index, node) in graph.nodes.iter().enumerate() {
        if node.op.elementwise().is_some() {
            fuser.join(index, node)?;
            continue;
        }
        for &input in &node.inputs {
            fuser.open_chain(input).map(|chain| fuser.close(chain)).transpose()?;
        }
        fuser.rewrite.emit(node)?;
    }
    (0..count).try_for_each(|chain| fuser.close(chain))?;
    Ok(fuser.rewrite.finish())
}

impl Fuser<'_> {
    fn open_chain(&self, value: ValueId) -> Option<usize> {
        let &Origin::Node(node) = self.graph.origin(value) else { return None };
        self.chain_of[node]
    }

    fn join(&mut self, index: usize, node: &Node) -> Result<()> {
        let shape = self.graph.ty(node.outputs[0]).shape();
        let mut joined = Chain { nodes: vec![index], inputs: ValueIds::new() };
        for &input in &node.inputs {
            let mut outside = ValueIds::from_slice(&[input]);
            match self.open_chain(input) {
                Some(place) if place == index => continue,
                Some(place) => {
                    let room = Fused::MAX_VALUES
                        - node.inputs.len()
                        - joined.size().min(Fused::MAX_VALUES - 3);
                    let fits = |chain: &mut Chain| {
                        self.graph.ty(input).shape() == shape
                            && chain.size() <= room
                            && flushes(&self.graph.nodes[place]) == flushes(node)
                    };
                    if let Some(chain) = self.chains[place].take_if(fits) {
                        chain.nodes.iter().for_each(|&member| self.chain_of[member] = Some(index));
                        joined.nodes.extend(chain.nodes);
                        outside = chain.inputs;
                    } else {
                        self.close(place)?;
                    }
                }
                None => {}
            }
            outside.retain(|value| !joined.inputs.contains(value));
            joined.inputs.extend(outside);
        }
        (self.chain_of[index], self.chains[index]) = (Some(index), Some(joined));
        Ok(())
    }

    fn close(&mut self, place: usize) -> Result<()> {
        let Some(Chain { mut nodes, inputs }) = self.chains[place].take() else { return Ok(()) };
        nodes.sort_unstable();
        nodes.iter().for_each(|&member| self.chain_of[member] = None);
        let members: Vec<&Node> = nodes.iter().map(|&member| &self.graph.nodes[member]).collect();
        if let [single] = members[..] {
            return self.rewrite.emit(single);
        }
        let values: Vec<ValueId> =
            inputs.iter().copied().chain(members.iter().map(|node| node.outputs[0])).collect();
        let number = |value: &ValueId| {
            values.iter().position(|known| known == value).expect("the chain has it")
        };
        let steps = members.iter().map(|node| match node.op.elementwise() {
            Some((map, _)) => Step { map, inputs: node.inputs.iter().map(number).collect() },
            None => unreachable!("only elementwise ops join chains"),
        });
        let leaves = |value: &ValueId| {
            let reads =
                members.iter().flat_map(|node| &node.inputs).filter(|&input| input == value);
            self.uses[value.index()] as usize > reads.count()
        };
        let outputs: ValueIds = values[inputs.len()..].iter().copied().filter(leaves).collect();
        let fused = Fused {
            steps: steps.collect(),
            outputs: outputs.iter().map(number).collect(),
            flushes: flushes(members[0]),
        };
        self.rewrite.emit(&Node {
            op: Op::Fused(fused),
            inputs,
            outputs,
            ..*members[members.len() - 1]
        })
    }
}
