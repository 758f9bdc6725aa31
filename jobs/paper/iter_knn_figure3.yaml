# Iter-kNNMT paper, Figure 3: smaller stores. A share is of a half of the data.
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
methods: [base, uda-knn, iter-knn]
variants:
  uda-knn-eighth: {method: uda-knn, knn.share: 0.125}
  uda-knn-quarter: {method: uda-knn, knn.share: 0.25}
  uda-knn-half: {method: uda-knn, knn.share: 0.5}
  iter-knn-eighth: {method: iter-knn, knn.share: 0.125}
  iter-knn-quarter: {method: iter-knn, knn.share: 0.25}
  iter-knn-half: {method: iter-knn, knn.share: 0.5}
eval: {stages: last}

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
