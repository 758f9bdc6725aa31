# Iter-kNNMT paper, Table 2: without accumulation, and without refinement.
# Never run at full size. docs/paper.md has the data, and what the paper leaves open.
model: facebook/wmt19-en-de
reverse_model: facebook/wmt19-de-en
src: en
tgt: de
data: data/multi-domain
general: data/general
output: runs/iter-knn-paper
seeds: [0, 1, 2, 3, 4]

domains: [koran, medical]
methods: [base, iter-knn]
variants:
  uda-knn-all: {method: uda-knn, knn.data: all}
  no-accumulation: {method: iter-knn, knn.accumulate: false}
  no-refinement: {method: iter-knn, knn.refine: false}
eval: {baseline: iter-knn, stages: last}

knn:
  gate: false
  k: 8
  tau: {koran: 40, medical: 4}
  candidates: 9 # every lambda from 0.1 to 0.9 is decoded on dev
  dev_limit: 2000
  rounds: 5
  patience: null
uda: {size: 1024, steps: 40000, learning_rate: 7e-4}
train: {warmup_steps: 4000, batch_tokens: 4096, batches_per_step: 8, clean: false}
decode: {beam: 4, length_penalty: 0.6}
resources: {device: gpu}
