"""The verdict on a solution to a KernelBench problem. It builds Cases, and sorts their faults.

api             `optest.judge`
batch           folders of solutions, judged side by side and saved as they finish
record          a judgement as plain data
sources         the two files, and running one with other values in its variables
problem         the reference, its inputs and its parameters
sizes           how far a problem's sizes are reduced
pairing         which of the solution's parameters stands for which of the problem's
examination     the checks, in order, and what each fault means for the verdict
solution        the solution, in its child process
blame           whether an error there is the solution's or the emulator's
"""
