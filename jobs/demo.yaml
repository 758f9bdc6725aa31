# scd.yaml and iter_knn.yaml in one job, on two domains of the bundled sample.
model: google-t5/t5-small
reverse_model: google/flan-t5-small
src: en
tgt: de
domains: [recipes, tenancy]
methods: [base, finetune, scd, iter-knn]
output: runs/demo

train:
  epochs: 3 # to be quick; without it, a stage goes on for as long as it gains on dev

knn:
  data: all # every German training sentence, and none of the English ones
  rounds: 1
  beam: 1
