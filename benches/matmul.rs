//! Matrix products at the sizes of a 4-billion-parameter transformer, through [`Backend`]: the CPU
//! against the GPU.
//!
//! `cargo bench --features gpu --bench matmul -- projection heads` runs the rows with those words in
//! their names.

use harness::{Rates, Work, is_wanted, largest_difference, measure, print_machine};
use ndarray::{Array2, ArrayView2};
use replaygrad::cpu::{CpuBackend, Path, Target};
use replaygrad::gpu::{self, GpuBackend, GpuMatrix, Kind};
use replaygrad::{Backend, Result};

const HIDDEN: usize = 2560;
const HEADS: usize = 10;
const HEAD: usize = HIDDEN / HEADS;
const FEED_FORWARD: usize = 10240;
const VOCABULARY: usize = 262_144;
const TOKENS: usize = 6;
/// The most elements of a result that are compared with plain loops.
const CHECKED: usize = 4096;

/// A column of the table.
#[derive(Clone, Copy)]
enum Contender {
    Cpu(Path),
    /// Each call uploads both factors.
    Gpu(GpuBackend),
    /// The second factor was uploaded beforehand, as a weight would be.
    Resident(GpuBackend),
}

impl Contender {
    /// Those that this machine has. It prints which GPU that is, or why there is none.
    fn all() -> Vec<Self> {
        let mut all = vec![Self::Cpu(Path::Tuned), Self::Cpu(Path::Gemm)];
        match GpuBackend::new().and_then(|backend| Ok((backend, gpu::info()?))) {
            Ok((backend, gpu::Info { name, kind, api, .. })) => {
                println!("GPU: {name}, {}, on {api}.", kind.name());
                if *kind == Kind::Software {
                    println!("It runs on the CPU, so its times say nothing about a real GPU.");
                }
                all.extend([Self::Gpu(backend), Self::Resident(backend)]);
            }
            Err(reason) => println!("No GPU columns: {reason}."),
        }
        all
    }

    fn title(self) -> &'static str {
        match self {
            Self::Cpu(Path::Tuned) => "cpu",
            Self::Cpu(_) => "cpu with matrixmultiply",
            Self::Gpu(_) => "gpu",
            Self::Resident(_) => "gpu with B resident",
        }
    }

    /// The results of a workload, and the seconds that it takes.
    fn time(self, workload: &Workload, pairs: &[Pair<'_>]) -> Result<(Vec<Array2<f32>>, f64)> {
        let timed = |run: &dyn Fn() -> Result<Vec<Array2<f32>>>| Ok((run()?, measure(run)?));
        match self {
            Self::Cpu(path) => Target::new(Target::current()?.isa(), path)?
                .scope(|| timed(&|| workload.run(&CpuBackend::default(), pairs))),
            Self::Gpu(gpu) => timed(&|| workload.run(&gpu, pairs)),
            Self::Resident(gpu) => {
                let weights = pairs
                    .iter()
                    .map(|pair| gpu.upload(pair.1))
                    .collect::<Result<Vec<GpuMatrix>>>()?;
                let pairs: Vec<_> = pairs.iter().map(|pair| pair.0).zip(&weights).collect();
                timed(&|| match workload.batched {
                    true => gpu.matmul_batch_resident(&pairs),
                    false => pairs.iter().map(|&(a, b)| gpu.matmul_resident(a, b)).collect(),
                })
            }
        }
    }
}

/// A row of the table.
#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    /// `[m, k, n]`.
    shape: [usize; 3],
    /// It is `A · Bᵀ`, with B row-major.
    transposed: bool,
    products: usize,
    batched: bool,
}

fn workloads() -> Vec<Workload> {
    let one = |name, shape| Workload { name, shape, transposed: true, products: 1, batched: false };
    let heads = |name, batched, head: Workload| Workload { name, products: HEADS, batched, ..head };
    let scores = one("Q·Kᵀ", [TOKENS, HEAD, TOKENS]);
    // With more tokens, the heads together are worth a second thread.
    let longer = one("Q·Kᵀ", [24, HEAD, 24]);
    let mix = Workload { transposed: false, ..one("scores·V", [TOKENS, TOKENS, HEAD]) };
    let sweep = [1, TOKENS, 12, 24, 48].map(|rows| one("projection", [rows, HIDDEN, HIDDEN]));
    let others = [
        one("feed-forward gate", [TOKENS, HIDDEN, FEED_FORWARD]),
        one("feed-forward down", [TOKENS, FEED_FORWARD, HIDDEN]),
        one("logits", [1, HIDDEN, VOCABULARY]),
        scores,
        heads("Q·Kᵀ, heads one by one", false, scores),
        heads("Q·Kᵀ, heads batched", true, scores),
        heads("Q·Kᵀ, heads one by one", false, longer),
        heads("Q·Kᵀ, heads batched", true, longer),
        mix,
        heads("scores·V, heads one by one", false, mix),
        heads("scores·V, heads batched", true, mix),
        one("square", [1024; 3]),
    ];
    sweep.into_iter().chain(others).collect()
}

type Pair<'a> = (ArrayView2<'a, f32>, ArrayView2<'a, f32>);

impl Workload {
    fn work(&self) -> Work {
        let [m, k, n] = self.shape;
        Work::on_floats(self.products * 2 * m * k * n, self.products * (m * k + k * n + m * n))
    }

    /// Random `(m, k)` and `(k, n)`, laid out as the workload says.
    fn factors(&self, rng: &mut fastrand::Rng) -> [Array2<f32>; 2] {
        let [m, k, n] = self.shape;
        let mut random = |shape| Array2::from_shape_simple_fn(shape, || rng.f32() * 2.0 - 1.0);
        let b = if self.transposed { random((n, k)).reversed_axes() } else { random((k, n)) };
        [random((m, k)), b]
    }

    fn run(&self, backend: &dyn Backend, pairs: &[Pair<'_>]) -> Result<Vec<Array2<f32>>> {
        let alone = |(a, b): &Pair<'_>| match self.transposed {
            true => backend.matmul_transb(a.view(), b.t()),
            false => backend.matmul(a.view(), b.view()),
        };
        if self.batched { backend.matmul_batch(pairs) } else { pairs.iter().map(alone).collect() }
    }
}

/// How far a result is from sums in `f64`, on a sample of its elements if it is large.
fn error((a, b): &Pair<'_>, result: &Array2<f32>, rng: &mut fastrand::Rng) -> f64 {
    assert_eq!(result.dim(), (a.nrows(), b.ncols()));
    let sample = rng.choose_multiple(result.indexed_iter(), CHECKED);
    let difference = largest_difference(sample.into_iter().map(|((i, j), &got)| {
        let terms = (0..a.ncols()).map(|k| f64::from(a[[i, k]]) * f64::from(b[[k, j]]));
        (f64::from(got), terms.sum())
    }));
    let allowed = f64::from(f32::EPSILON) * (a.ncols() + 8) as f64;
    assert!(difference <= allowed, "a product is off by {difference}");
    difference
}

fn print_row(workload: &Workload, contenders: &[Contender]) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    let factors: Vec<_> = (0..workload.products).map(|_| workload.factors(&mut rng)).collect();
    let pairs: Vec<Pair<'_>> = factors.iter().map(|[a, b]| (a.view(), b.view())).collect();
    let ([m, k, n], work) = (workload.shape, workload.work());
    let shape = match workload.products {
        1 => format!("{m}×{k}×{n}"),
        count => format!("{count} of {m}×{k}×{n}"),
    };
    let mut line = format!("{:27}{shape:>17}{:8.1}", workload.name, work.intensity());
    // The best time of the CPU, and of the GPU.
    let mut best = [f64::INFINITY; 2];
    for contender in contenders {
        let (results, seconds) = contender.time(workload, &pairs)?;
        let side = usize::from(!matches!(contender, Contender::Cpu(_)));
        best[side] = best[side].min(seconds);
        let errors = pairs.iter().zip(&results).map(|(pair, got)| error(pair, got, &mut rng));
        let worst = errors.fold(0.0, f64::max);
        line += &format!(" | {} {worst:7.0e}", work.done_in(seconds));
    }
    if let [cpu, gpu @ ..f64::INFINITY] = best {
        let winner = if cpu <= gpu { "cpu" } else { "gpu" };
        line += &format!(" | {winner} wins, {:.1}×", cpu.max(gpu) / cpu.min(gpu));
    }
    println!("{line}");
    Ok(())
}

fn main() -> Result<()> {
    let wanted: Vec<Workload> = workloads().into_iter().filter(|row| is_wanted(row.name)).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    print_machine()?;
    let contenders = Contender::all();
    println!("Each call reads the same factors, so those that fit a cache come from there.\n");
    let titles: String = contenders.iter().map(|it| format!(" | {:35}", it.title())).collect();
    println!("{:52}{}", "", titles.trim_end());
    let cells = format!(" | {}   error", Rates::HEADING).repeat(contenders.len());
    println!("{:27}{:>17}{:>8}{cells}", "product", "m×k×n", "FLOP/B");
    wanted.iter().try_for_each(|workload| print_row(workload, &contenders))
}
