# One line for each folder that holds TableGen sources.
