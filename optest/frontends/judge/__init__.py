"""The verdict on a solution to a KernelBench problem. It builds Cases, and sorts their faults.

api             `optest.judge`
batch           folders of solutions, judged side by side and saved as they finish
record          a judgement as plain data
sources         the two files, and running one with other values in its variables
problem         the reference, its inputs and its parameters
sizes           how far a problem's sizes are reduced
pairing         which of the solution's parameters stands for which of the problem's
bench           the problem and the solution side by side, at one set of sizes
examination     the checks, in order
reasons         what each fault means for the verdict
solution        the solution, in its child process
watching        its builds and launches
dry_run         its host code at the real sizes
blame           whether an error there is the solution's or the emulator's
real_headers    the same for a build, by torch's own headers
"""
