# scd.yaml and iter_knn.yaml in one job, cut down to the size of the bundled sample.
model: google-t5/t5-small
reverse_model: google/flan-t5-small
src: en
tgt: de
methods: [base, finetune, scd, iter-knn]
output: runs/demo

train:
  steps: 20
  warmup_steps: 5
  learning_rate: 5e-4
  batch_tokens: 300
  dropout: 0

knn:
  rounds: 2
