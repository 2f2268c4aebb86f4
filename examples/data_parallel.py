"""Trains the network of cnn.py on several processes: mpiexec -n 2 python data_parallel.py."""

import argparse
import contextlib
import io
import statistics
import sys

import numpy as np

import cnn
import image_data
import replaygrad as rg
import training
from replaygrad import optim
from replaygrad.distributed import DataParallelStep
from replaygrad.nn import functional as F

try:
    from mpi4py import MPI
except ImportError:
    sys.exit("error: this example needs MPI: pip install mpi4py mpich")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    image_data.add_option(parser)
    training.add_options(parser, epochs=5)
    options = parser.parse_args()
    rank, ranks = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    # The ranks on one machine share its cores.
    neighbours = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).size
    rg.set_num_threads(max(1, rg.get_num_threads() // neighbours))
    print(f"ranks: {ranks}, threads of each: {rg.get_num_threads()}")
    data = image_data.load(options.data, options.seed)

    # The step gives every rank the weights of rank 0. Dropout would draw from each rank's own seed.
    rg.manual_seed(options.seed + rank)
    model = cnn.build_model(len(data.class_names))
    optimizer = optim.Adam(model.parameters(), lr=training.LEARNING_RATE, weight_decay=1e-4)
    step = DataParallelStep(model, F.cross_entropy, optimizer)

    # Every rank shuffles alike and takes its own part of each batch, so all make as many steps.
    rows = np.arange(len(data.train[0]))
    batches = rg.batches(rows, batch_size=training.BATCH_SIZE, shuffle=True, seed=options.seed)
    images, labels = data.train
    for epoch in range(1, options.epochs + 1):
        shards = (batch[rank::ranks] for (batch,) in batches)
        loss = statistics.fmean(step(images[own], labels[own]).item() for own in shards)
        print(f"epoch {epoch}/{options.epochs}: loss {loss:.5f}", flush=True)

    if rank == 0:
        image_data.print_test_results(model, data)


if __name__ == "__main__":
    # The ranks have the same to say, so only the first is heard.
    with contextlib.redirect_stdout(io.StringIO() if MPI.COMM_WORLD.rank else sys.stdout):
        main()
