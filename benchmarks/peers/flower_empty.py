"""A Flower app with its own FedAvg, whose three sites send the model back unchanged."""

import time

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()


@client.train()
def train(message, context):
    content = {"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(content), reply_to=message)


@server.main()
def main(grid, context):
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=3, min_available_nodes=3)
    arrays = ArrayRecord([np.zeros(context.run_config["parameters"], np.float32)])
    strategy.start(grid, arrays, context.run_config["rounds"], evaluate_fn=stamp)


def stamp(*_):
    print("round ended at", time.time(), flush=True)
