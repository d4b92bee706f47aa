from joblib import Memory, Parallel, delayed


@Memory("cache", verbose=0).cache
def table():
    return Parallel(2)(delayed(abs)(each) for each in range(3))
