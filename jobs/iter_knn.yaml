# Adapt to each domain from monolingual text, with no training. docs/jobs.md has every key.
model: google-t5/t5-small
reverse_model: google/flan-t5-small
src: en
tgt: de
# data: my/domains   # domain folders or files; the bundled sample by default
# domains: [medical] # all by default
methods: [base, iter-knn]
output: runs/iter_knn
seed: 0

knn:
  rounds: 3 # at most: they stop when dev BLEU does
  beam: 1   # for the monolingual text, which is most of the work
  # A gate weighs retrieval, unless tau or lambda is set here.
