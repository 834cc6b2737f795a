import datasets
import tensorflow
import transformers

print(datasets.__version__, tensorflow.__version__, transformers.AutoModel)
