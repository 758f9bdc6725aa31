# SCD paper, Table 2: three domains in every order, and then Medical.
# Never run at full size. docs/paper.md has the data, and what the paper leaves open.
model: facebook/mbart-large-50-many-to-many-mmt
src: de
tgt: en
data: data/multi-domain
output: runs/scd-paper

domains: [it, koran, law, medical]
methods: [base, scratch, adapter, single, joint, lfr, scd]
orders:
  - [it, koran, law]
  - [it, koran, law, medical]
  - [it, law, koran]
  - [it, law, koran, medical]
  - [koran, it, law]
  - [koran, it, law, medical]
  - [koran, law, it]
  - [koran, law, it, medical]
  - [law, it, koran]
  - [law, it, koran, medical]
  - [law, koran, it]
  - [law, koran, it, medical]
eval: {baseline: lfr, stages: last}

train:
  steps: 10000
  learning_rate: 5e-5
  warmup_steps: 4000
  adam_betas: [0.9, 0.98]
  label_smoothing: 0.1
  clean: false
  batch_tokens: 1024
  batches_per_step: 16 # 8 GPUs with an update frequency of 2
adapter: {learning_rate: 5e-5}
scd: {alpha: 0.5, beta: 0.5}
decode: {beam: 4, length_penalty: 0.6}
resources: {workers: 8, device: gpu}
