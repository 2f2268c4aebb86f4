//! Neighbouring instructions that may run in any order, or side by side.

/// What a fork-join must save, in cycles. It moves the members' data between cores.
const FORK: usize = 12_000;

/// An instruction of a wave, with its estimated cycles and the tasks that it would have by itself.
pub(crate) struct Member {
    pub index: usize,
    pub cycles: usize,
    pub tasks: usize,
}

pub(crate) struct Wave {
    /// The first instruction, which all others follow.
    pub first: usize,
    /// The longest first.
    members: Vec<Member>,
    cycles: usize,
}

impl Wave {
    /// `None` if no count of threads would gain by it.
    pub fn new(first: usize, members: Vec<Member>) -> Option<Self> {
        let cycles = members.iter().map(|member| member.cycles).fold(0, usize::saturating_add);
        (cycles - members.first()?.cycles > FORK).then_some(Self { first, members, cycles })
    }

    /// The members that do best to run one after another on all threads, and those that are to be one task
    /// each of a fork-join. No sum runs across tasks in either, so the choice changes no bit.
    pub fn split(&self, threads: usize) -> (&[Member], &[Member]) {
        let (mut alone, mut left, mut best) = (0, self.cycles, (usize::MAX, 0));
        for (count, Member { cycles, tasks, .. }) in self.members.iter().enumerate() {
            if *tasks < threads {
                best = best.min((alone + FORK + (left / threads).max(*cycles), count));
            }
            (alone, left) = (alone + cycles / threads.min(*tasks), left.saturating_sub(*cycles));
        }
        self.members.split_at(if best.0 < alone { best.1 } else { self.members.len() })
    }
}
