"""Simulates a box of argon with OpenMM, and prints its energy."""

import itertools

import openmm


def main() -> None:
    system, force = openmm.System(), openmm.NonbondedForce()
    system.setDefaultPeriodicBoxVectors((3, 0, 0), (0, 3, 0), (0, 0, 3))
    force.setNonbondedMethod(openmm.NonbondedForce.CutoffPeriodic)
    places = [[0.5 * step for step in steps] for steps in itertools.product(range(6), repeat=3)]
    for _ in places:
        system.addParticle(39.9)
        force.addParticle(0, 0.34, 1)
    system.addForce(force)
    integrator = openmm.VerletIntegrator(0.002)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("OpenCL"))
    context.setPositions(places)
    integrator.step(10)
    energy = context.getState(getEnergy=True).getPotentialEnergy()
    print(f"{energy.value_in_unit(openmm.unit.kilojoule_per_mole):.2f}")


main()
