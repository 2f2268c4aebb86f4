//! The thread pool: a fork-join that costs well under a microsecond while workers spin.
//!
//! Each thread has a lane that holds a run of task numbers, so it meets the same rows from one
//! instruction to the next and finds them in its cache. It takes from the front of its own lane,
//! then from the back of the others, so a worker that is asleep or descheduled holds nobody up.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Barrier, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub(super) use super::cores::cores;
use super::subnormals::Mode;
use crate::base::{Error, Result, ensure, lock, update};
use crate::memory::headroom;

/// The most threads that [`set_thread_count`] takes.
pub const MAX_THREADS: usize = 256;
/// How long an idle worker stays awake. It spans the Python code between two steps; waking a
/// parked worker takes about 50 µs.
const STAY_AWAKE: Duration = Duration::from_micros(300);
/// Spins between offers of the core to other processes, about 5 µs.
const SPINS: usize = 200;
/// The stack of a worker, which is Rust's default.
const STACK_BYTES: usize = 2 << 20;

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    lanes: usize,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
}

#[repr(align(128))]
struct Lane {
    /// The next task in the high half, and the end in the low half.
    tasks: AtomicU64,
    /// Valid for whoever has claimed a task and not yet reported it.
    job: AtomicPtr<Job<'static>>,
    parked: AtomicBool,
}

impl Lane {
    fn has_work(&self) -> bool {
        let tasks = self.tasks.load(SeqCst);
        tasks >> 32 < tasks & u64::from(u32::MAX)
    }

    fn claim(&self, from_front: bool) -> Option<usize> {
        let bounds = |tasks: u64| ((tasks >> 32) as usize, tasks as u32 as usize);
        let shrink = |tasks: u64| {
            let (next, end) = bounds(tasks);
            (next < end).then(|| if from_front { tasks + (1 << 32) } else { tasks - 1 })
        };
        let (next, end) = bounds(update(&self.tasks, [AcqRel, Acquire], shrink)?);
        Some(if from_front { next } else { end - 1 })
    }
}

struct ThreadPool {
    lanes: [Lane; MAX_THREADS],
    /// The worker of lane `i + 1`. Holding the lock is the right to run a job.
    workers: Mutex<Vec<Thread>>,
    /// It has no workers, and its lanes are served by the threads of a [`Team`].
    is_for_teams: bool,
}

impl ThreadPool {
    fn new(is_for_teams: bool) -> Self {
        let lanes = std::array::from_fn(|_| Lane {
            tasks: AtomicU64::new(0),
            job: AtomicPtr::default(),
            parked: AtomicBool::new(false),
        });
        Self { lanes, workers: Mutex::default(), is_for_teams }
    }
}

/// Another library's threads. Given a function, it calls that once on each of them, this thread among
/// them, and returns when all calls have.
pub type Team<'a> = &'a dyn Fn(&(dyn Fn() + Sync));

static POOL: AtomicPtr<ThreadPool> = AtomicPtr::new(std::ptr::null_mut());
static HAS_FORKED: AtomicBool = AtomicBool::new(false);
static CHOSEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static LANE: Cell<usize> = const { Cell::new(0) };
    /// The pool of the team that works for this thread, and whether a job has been given to it.
    static TEAM: Cell<Option<(&'static ThreadPool, bool)>> = const { Cell::new(None) };
    static IS_TIMED: Cell<bool> = const { Cell::new(false) };
    static TIMES: Cell<Vec<Vec<Duration>>> = const { Cell::new(Vec::new()) };
}

/// Inside a task of a job that no task began: a number below the job's count of threads, which no
/// other thread of that job has. It is 0 for the thread that asked for the job.
pub(crate) fn lane() -> usize {
    LANE.get()
}

fn pool() -> &'static ThreadPool {
    if let Some((pool, _)) = TEAM.get() {
        TEAM.set(Some((pool, true)));
        return pool;
    }
    let mut pool = POOL.load(Acquire);
    if pool.is_null() {
        let new = Box::into_raw(Box::new(ThreadPool::new(false)));
        // If another thread was first, its pool stands.
        pool = POOL.compare_exchange(pool, new, AcqRel, Acquire).err().unwrap_or(new);
    }
    // SAFETY: it is not null, and pools are never freed.
    unsafe { &*pool }
}

/// Makes the next job start new workers.
pub(crate) fn forget_workers() {
    POOL.store(std::ptr::null_mut(), Release);
    HAS_FORKED.store(true, Relaxed);
}

/// Runs `body` with a team's threads in the place of our workers, and also returns whether it had a job
/// for them. OpenMP's threads spin for milliseconds after each of PyTorch's ops, and would take the
/// cores from ours.
#[doc(hidden)]
pub fn with_team<R: Send>(team: Team<'_>, body: impl FnOnce() -> R + Send) -> (R, bool) {
    static IDLE_POOLS: Mutex<Vec<&'static ThreadPool>> = Mutex::new(Vec::new());
    // GNU's OpenMP hangs in the child of a fork.
    if HAS_FORKED.load(Relaxed) || TEAM.get().is_some() {
        return (body(), true);
    }
    let pool =
        lock(&IDLE_POOLS).pop().unwrap_or_else(|| Box::leak(Box::new(ThreadPool::new(true))));
    let (caller, lanes) = (thread::current().id(), thread_count().unwrap_or(1));
    let (body, outcome) = (Mutex::new(Some(body)), Mutex::new(None));
    let (next_lane, is_over) = (AtomicUsize::new(1), AtomicBool::new(false));
    team(&|| {
        if thread::current().id() == caller {
            TEAM.set(Some((pool, false)));
            let result = lock(&body).take().map(|body| catch_unwind(AssertUnwindSafe(body)));
            *lock(&outcome) = result.zip(TEAM.take().map(|it| it.1));
            is_over.store(true, Release);
        } else if let own = next_lane.fetch_add(1, Relaxed)
            && own < lanes
        {
            Mode::KEEP.run(|| pool.serve_until(own, &is_over));
        }
    });
    lock(&IDLE_POOLS).push(pool);
    let (result, had_job) = lock(&outcome).take().expect("a team includes its caller");
    (result.unwrap_or_else(|panic| resume_unwind(panic)), had_job)
}

/// The threads that kernels use: as set, else `REPLAYGRAD_NUM_THREADS`, else `OMP_NUM_THREADS`, else
/// the physical cores that affinity and cgroup limits allow, up to 64.
pub fn thread_count() -> Result<usize> {
    static DEFAULT: OnceLock<Result<usize>> = OnceLock::new();
    let from_environment = || {
        let read = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
        let parse = |text: &str| text.trim().parse().ok().filter(|n| (1..=MAX_THREADS).contains(n));
        if let Some(text) = read("REPLAYGRAD_NUM_THREADS") {
            return parse(&text).ok_or_else(|| {
                Error::Value(format!(
                    "REPLAYGRAD_NUM_THREADS is {text:?}; unset it, or use 1 to {MAX_THREADS}"
                ))
            });
        }
        let openmp = read("OMP_NUM_THREADS").and_then(|list| parse(list.split(',').next()?));
        Ok(openmp.unwrap_or_else(cores))
    };
    match CHOSEN.load(Relaxed) {
        0 => DEFAULT.get_or_init(from_environment).clone(),
        count => Ok(count),
    }
}

/// Sets the threads that kernels use, the caller's included. Results do not depend on it.
pub fn set_thread_count(count: usize) -> Result<()> {
    ensure!(
        (1..=MAX_THREADS).contains(&count),
        Value,
        "the number of threads must be from 1 to {MAX_THREADS}, not {count}"
    );
    CHOSEN.store(count, Relaxed);
    Ok(())
}

/// Calls `task` once with each number below `count`, and returns when all calls have.
pub(crate) fn run(count: usize, task: &(dyn Fn(usize) + Sync)) {
    run_on(thread_count().unwrap_or(1), count, task);
}

/// As [`run`], on at most so many threads.
pub(crate) fn run_on(threads: usize, count: usize, task: &(dyn Fn(usize) + Sync)) {
    if count > 1 && IS_TIMED.get() {
        run_timed(count, task);
    } else if count.min(threads) > 1
        // While the pool works for another thread, this one has its own core to use.
        && let Ok(mut workers) = pool().workers.try_lock()
    {
        let mut run = |task| pool().run(&mut workers, threads.min(count), count, task);
        // Each task has the caller's floating-point mode, and the pool itself has the default one.
        let mode = Mode::current();
        let in_mode = |index: usize| mode.run(|| task(index));
        let completed =
            if mode == Mode::KEEP { run(task) } else { Mode::KEEP.run(|| run(&in_mode)) };
        drop(workers);
        assert!(completed, "a kernel panicked");
    } else {
        (0..count).for_each(task);
    }
}

/// Runs `body` with each of its tasks on this thread, and returns the times of the tasks of each job. From
/// those, a benchmark can simulate more cores than the machine has.
#[doc(hidden)]
pub fn time_tasks(body: impl FnOnce()) -> Vec<Vec<Duration>> {
    IS_TIMED.set(true);
    body();
    IS_TIMED.set(false);
    TIMES.take()
}

#[cold]
fn run_timed(count: usize, task: &(dyn Fn(usize) + Sync)) {
    let time = |index| {
        let start = Instant::now();
        task(index);
        start.elapsed()
    };
    // As in a worker, a job that a task asks for is part of that task.
    IS_TIMED.set(false);
    let (_workers, mut times) = (pool().workers.try_lock(), TIMES.take());
    times.push((0..count).map(time).collect());
    TIMES.set(times);
    IS_TIMED.set(true);
}

impl ThreadPool {
    fn run(
        &'static self,
        workers: &mut Vec<Thread>,
        lanes: usize,
        count: usize,
        task: &(dyn Fn(usize) + Sync),
    ) -> bool {
        while !self.is_for_teams && workers.len() + 1 < lanes {
            // If the system refuses a thread, the others take the tasks of its lane.
            let Some(worker) = self.start_worker(workers.len() + 1) else { break };
            workers.push(worker);
        }
        let (unfinished, panicked) = (AtomicUsize::new(count), AtomicBool::new(false));
        let job = Job { task, lanes, unfinished, panicked };
        for (index, lane) in self.lanes[..lanes].iter().enumerate().rev() {
            let bound = |index: usize| (index * count / lanes) as u64;
            lane.job.store((&raw const job).cast_mut().cast(), Relaxed);
            lane.tasks.store(bound(index) << 32 | bound(index + 1), SeqCst);
            if lane.parked.load(SeqCst) && lane.parked.swap(false, SeqCst) {
                workers[index - 1].unpark();
            }
        }
        self.work(&job, 0, None);
        while !spin_until(|| job.unfinished.load(Acquire) == 0) {
            thread::yield_now();
        }
        !job.panicked.into_inner()
    }

    /// It returns once the thread runs, so that nothing else takes the memory that it starts with.
    fn start_worker(&'static self, lane: usize) -> Option<Thread> {
        if !headroom::has_room_for_thread(STACK_BYTES) {
            return None;
        }
        let started = Arc::new(Barrier::new(2));
        let (builder, theirs) = (thread::Builder::new().stack_size(STACK_BYTES), started.clone());
        let serve = move || {
            theirs.wait();
            self.serve(lane)
        };
        let worker = builder.name(format!("replaygrad-{lane}")).spawn(serve).ok()?;
        started.wait();
        Some(worker.thread().clone())
    }

    /// Runs tasks until none is left to claim, and reports how many it ran.
    fn work(&self, job: *const Job<'_>, own: usize, claimed: Option<usize>) {
        // SAFETY: the job outlives every task that is claimed and not reported. The caller of `run`
        // owns it, and a worker comes here with a claim, which it reports last.
        let job = unsafe { &*job };
        let mut done = 0;
        let mut run = |index: usize| {
            if catch_unwind(AssertUnwindSafe(|| (job.task)(index))).is_err() {
                job.panicked.store(true, Relaxed);
            }
            done += 1;
        };
        claimed.into_iter().for_each(&mut run);
        for lane in (own..job.lanes).chain(0..own) {
            while let Some(index) = self.lanes[lane].claim(lane == own) {
                run(index);
            }
        }
        job.unfinished.fetch_sub(done, Release);
    }

    fn serve_until(&self, own: usize, is_over: &AtomicBool) {
        let (lane, earlier) = (&self.lanes[own], LANE.replace(own));
        while !is_over.load(Acquire) {
            if !spin_until(|| lane.has_work() || is_over.load(Relaxed)) {
                thread::yield_now();
            } else if let Some(index) = lane.claim(true) {
                self.work(lane.job.load(Relaxed), own, Some(index));
            }
        }
        LANE.set(earlier);
    }

    fn serve(&self, own: usize) -> ! {
        let lane = &self.lanes[own];
        LANE.set(own);
        loop {
            let mut idle_since = None;
            while !spin_until(|| lane.has_work()) {
                if idle_since.get_or_insert_with(Instant::now).elapsed() < STAY_AWAKE {
                    thread::yield_now();
                    continue;
                }
                lane.parked.store(true, SeqCst);
                if !lane.has_work() {
                    thread::park();
                }
                lane.parked.store(false, SeqCst);
                idle_since = None;
            }
            if let Some(index) = lane.claim(true) {
                let job = lane.job.load(Relaxed);
                self.work(job, own, Some(index));
            }
        }
    }
}

fn spin_until(condition: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        let met = condition();
        if !met {
            std::hint::spin_loop();
        }
        met
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_while_several_threads_ask() {
        let ask = || {
            for count in (0..3000).map(|round| round % 70) {
                let runs: Vec<AtomicUsize> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                run(count, &|index| _ = runs[index].fetch_add(1, Relaxed));
                assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
            }
        };
        thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(ask))));
    }

    #[test]
    fn a_team_of_any_size_runs_every_task_once() {
        for size in 1..4 {
            let team = |member: &(dyn Fn() + Sync)| {
                thread::scope(|scope| {
                    (1..size).for_each(|_| drop(scope.spawn(member)));
                    member();
                })
            };
            let runs: Vec<AtomicUsize> = (0..64).map(|_| AtomicUsize::new(0)).collect();
            let ask =
                || (0..500).for_each(|_| run_on(3, 64, &|it| _ = runs[it].fetch_add(1, Relaxed)));
            assert!(with_team(&team, ask).1);
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 500));
            assert_eq!(with_team(&team, || 7), (7, false));
            let fail = || with_team(&team, || run_on(3, 8, &|index| assert_ne!(index, 7)));
            assert!(catch_unwind(fail).is_err());
        }
    }

    #[test]
    fn a_panic_in_a_task_reaches_the_caller_and_the_pool_goes_on() {
        assert!(catch_unwind(|| run(8, &|index| assert_ne!(index, 7))).is_err());
        let sum = AtomicUsize::new(0);
        run(8, &|index| _ = sum.fetch_add(index, Relaxed));
        assert_eq!(sum.into_inner(), 28);
    }
}
