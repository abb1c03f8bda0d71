"""What every package needs: errors and checks of options, files and stored formats, compiling, threads and Dask."""
