# Iter-kNNMT paper, Table 1 from English to German. Its rounds are Figure 2.
# Never run at full size. docs/paper.md has the data, and what the paper leaves open.
model: facebook/wmt19-en-de
reverse_model: facebook/wmt19-de-en
src: en
tgt: de
data: data/multi-domain
general: data/general
output: runs/iter-knn-paper
seeds: [0, 1, 2, 3, 4]

domains: [it, koran, law, medical]
methods: [base, copy-knn, bt-knn, uda-knn, iter-knn, parallel-knn]
variants:
  uda-knn-all: {method: uda-knn, knn.data: all}
eval: {baseline: uda-knn}

knn:
  gate: false
  k: 8
  tau: {it: 4, koran: 40, law: 4, medical: 4}
  candidates: 9 # every lambda from 0.1 to 0.9 is decoded on dev
  dev_limit: 2000
  rounds: 5
  patience: null
uda: {size: 1024, steps: 40000, learning_rate: 7e-4}
train: {warmup_steps: 4000, batch_tokens: 4096, batches_per_step: 8, clean: false}
decode: {beam: 4, length_penalty: 0.6}
resources: {device: gpu}
